"""A page of flagged dies, with 100,000 and with 10 million dies stored."""

from functools import partial

from benchmarks.speed.bench import Bench, row, seconds
from tests.servers.postgres import Postgres
from waferscreen.store.database import Database
from waferscreen.store.migrate import migrate
from waferscreen.store.search import DieFilter, find_dies

_DIES_A_WAFER = 2500
_FILTERS = {"any": {}, "a product": {"product": "p"}, "a lot": {"lot_key": "L1"}, "a test": {"test": "t5"}}

# Written straight into the tables: scoring 10 million dies through the service would time something else.
_ONCE = """
INSERT INTO products VALUES ('p', 'v', 1);
INSERT INTO models VALUES (1, 'p', 'v', 's', 'd', 0.95, 1, 1, '{}', now(), now(), '');
INSERT INTO recipes VALUES (1, 'p', 1, '{}', now(), '');
INSERT INTO lots (id, product, lot_key, lot_match, held, updated_at)
SELECT i, 'p', 'L' || i, 'l' || i, false, now() FROM generate_series(0, 400) i;
"""
_WAFERS = """
SET LOCAL session_replication_role = replica;
INSERT INTO wafers (id, lot_id, product, lot_key, wf_key, population, status, revision, shipped, sequence, received_at,
    scored_at, lot_match, wf_match)
SELECT i, i / 25, 'p', 'L' || i / 25, mod(i, 25)::text, '', 'ok', 1, 0, i, now(), now() + i * interval '1 hour',
    'l' || i / 25, mod(i, 25)::text
FROM generate_series({first}, {last}) i;
INSERT INTO revisions (wafer_id, number, cause, runtime, software_version, model_id, recipe_id, piece_count,
    holds_since, dies, passed, screened, failed, unscored, threshold, target_yield, located, summary, setup, results,
    created_at, created_by)
SELECT i, 1, '', '', '', 1, 1, 1, 1, 0, 0, 0, 0, 0, 0, 0, true, '{{}}', '{{}}', '', now(), ''
FROM generate_series({first}, {last}) i;
INSERT INTO dies (wafer_id, die_row, scored_at, score, die_x, die_y, ships, product, decision, top_tests, rules)
SELECT id, r, scored_at, 1, mod(r, 50), r / 50, true, 'p',
    CASE WHEN mod(r + id * 7, 20) = 0 THEN 'screen' ELSE 'pass' END, '[]', '[]'
FROM wafers, generate_series(0, {dies} - 1) r WHERE id >= {first} ORDER BY 1, 2;
INSERT INTO die_tests
SELECT wafer_id, die_row, k, scored_at, 'p', 't' || mod(die_row / 20 * 7 + k * 13 + wafer_id, 100)
FROM dies, generate_series(1, 5) k WHERE decision = 'screen' AND wafer_id >= {first};
ANALYZE;
"""


def _page(database: Database, filters: dict) -> None:
    with database.reading() as connection:
        assert len(find_dies(connection, DieFilter(decision="screen", **filters), None, None, 100)) == 100


def queries(bench: Bench) -> list[dict]:
    rows = []
    with Postgres(durable=False) as postgres:
        database = Database(postgres.new_database(), bench.work)
        migrate(database)
        for first, last, before in ((1, 40, _ONCE), (41, 4000, "")):
            with database.writing() as connection:
                connection.exec_driver_sql(before + _WAFERS.format(first=first, last=last, dies=_DIES_A_WAFER))
            for name, filters in _FILTERS.items():
                what = f"Flagged page by {name}, {last * _DIES_A_WAFER:,} dies stored"
                rows.append(row(what, seconds(partial(_page, database, filters), 20)))
    return rows
