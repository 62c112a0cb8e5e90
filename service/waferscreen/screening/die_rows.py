"""A stored die keeps its row in every revision, whatever order its files are decoded in: it is found by its ids."""

import numpy as np
import pyarrow as pa

from waferscreen.attempts.history import History
from waferscreen.attempts.identity import fingerprints, id_codes, identified, joint_codes, occurrences
from waferscreen.screening.result_table import ID_COLUMNS, integers
from waferscreen.screening.shipping import WITHDRAWN
from waferscreen_model.wafer import Indices, Ints, Wafer


def with_fingerprints(results: pa.Table, history: History, unique_part_ids: bool) -> pa.Table:
    return results.append_column("fingerprint", pa.array(_fingerprints(history, unique_part_ids)))


def find_rows(stored: pa.Table, history: History, unique_part_ids: bool) -> tuple[Indices, pa.Array]:
    """Each die's row, with new dies after the `stored` rows; and for a row left over, the one that has its ids now.

    Dies whose ids fit others too are told apart by their fingerprints, and failing that by their order.
    """
    dies, count = history.latest, len(stored)
    ids = Wafer.of(
        np.empty((count + len(dies), 0)),
        (),
        wf_key=dies.wf_key,
        die_x=np.concatenate([integers(stored, "die_x"), dies.die_x]),
        die_y=np.concatenate([integers(stored, "die_y"), dies.die_y]),
        part_id=np.concatenate([stored["part_id"].fill_null("").to_numpy(), dies.part_id]),
    )
    codes = id_codes(ids, unique_part_ids)[0]
    prints = np.concatenate([integers(stored, "fingerprint"), _fingerprints(history, unique_part_ids)])
    exact = joint_codes(codes, np.where(identified(ids, unique_part_ids), 0, prints))[0]
    rows, free = np.full(len(dies), -1), np.arange(count)
    for key in (exact, codes):
        left = np.flatnonzero(rows < 0)
        if len(left) and len(free):
            rows[left] = _pair(key[free], key[count + left], free)
            free = np.setdiff1d(free, rows[left], assume_unique=True)
    rows[rows < 0] = count + np.arange((rows < 0).sum())
    row_of_code, same_as = np.full(codes.max() + 1, -1), np.full(count + len(dies), -1, np.int32)
    row_of_code[codes[count:]] = rows
    named = free[(ids.located | (ids.part_id != ""))[free]]
    same_as[named] = row_of_code[codes[named]]
    return rows, pa.array(same_as, mask=same_as < 0)[: max(count, rows.max() + 1)]


def in_rows(results: pa.Table, rows: Indices, stored: pa.Table) -> pa.Table:
    """`results` moved to their `rows`. The other rows of `stored` are left as withdrawn."""
    source = len(results) + np.arange(max(len(stored), rows.max(initial=-1) + 1))
    source[rows] = np.arange(len(rows))
    if len(source) == len(results):
        return results.take(source)
    return pa.concat_tables([results, withdrawn_rows(stored).select(results.column_names)]).take(source)


def withdrawn_rows(stored: pa.Table) -> pa.Table:
    known = {"decision": WITHDRAWN, "attempts": 0, "eligible": False, "screened_before": False, "in_doubt": False}
    columns = {name: pa.repeat(pa.scalar(value, stored[name].type), len(stored)) for name, value in known.items()}
    return with_columns(only_ids(stored), columns)


def only_ids(stored: pa.Table) -> pa.Table:
    """The same rows, with all but their ids and fingerprints blank."""
    blank = (field for field in stored.schema if field.name not in (*ID_COLUMNS, "fingerprint"))
    empty = {field.name: pa.scalar([] if pa.types.is_list(field.type) else None, field.type) for field in blank}
    return with_columns(stored, {name: pa.repeat(value, len(stored)) for name, value in empty.items()})


def with_columns(table: pa.Table, columns: dict[str, pa.Array]) -> pa.Table:
    return pa.table(dict(zip(table.column_names, table.columns, strict=True)) | columns)


def _fingerprints(history: History, unique_part_ids: bool) -> Ints:
    """Of a die's first attempt, so that a retest does not change it."""
    if identified(history.latest, unique_part_ids).all():
        return np.zeros(len(history.counts), np.int32)
    return fingerprints(history.log.rows)[history.rows[history.round(0)]]


def _pair(stored: Indices, wanted: Indices, rows: Indices) -> Indices:
    """The first, second, ... of each `wanted` key gets the row of the first, second, ... that is `stored`, or -1."""
    turn = np.concatenate([occurrences(stored), occurrences(wanted)])
    codes, firsts = joint_codes(np.concatenate([stored, wanted]), turn)
    return np.append(rows, -1)[np.minimum(firsts[codes[len(stored) :]], len(stored))]
