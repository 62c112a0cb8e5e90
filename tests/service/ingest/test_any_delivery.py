"""Random attempts, splits, orders, repeats, formats, withdrawals and dispositions, against a model of what may ship."""

from dataclasses import dataclass, replace
from itertools import count

import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from tests.service.floor import LOTS, as_file, as_json
from tests.service.probing import as_csv, as_stdf, at, one_after_another, probed

DIES = 3
ZONE, OFFSET_HOURS = "Asia/Taipei", 8
FORMATS = {
    "csv": as_csv,
    "parquet": lambda wafer: as_file([wafer]),
    "json": as_json,
    "stdf": lambda wafer: as_stdf(wafer, OFFSET_HOURS),
}
_lots = count()


@dataclass(frozen=True)
class Attempt:
    number: int
    """In the true order of testing."""
    die: int
    kind: str
    hours: int | None


class Expected:
    """What may ship, from the truth. It shares no code with the product."""

    def __init__(self):
        self.files, self.released, self.scrapped = {}, {}, set()

    def attempts(self, die):
        return sorted(
            {one for file in self.files.values() for one in file if one.die == die}, key=lambda one: one.number
        )

    def may_ship(self, die):
        own = self.attempts(die)
        if not own or own[-1].kind == "fail" or {die, None} & self.scrapped:
            return False
        return die in self.released or all(one.kind != "outlier" for one in own)

    def void_releases(self):
        self.released = {die: seen for die, seen in self.released.items() if seen == self.attempts(die)}


class Deliveries(RuleBasedStateMachine):
    """Either the times are true and the files come in any order, or the clocks are anything and they come in order."""

    def __init__(self, floor, wafer, rows, true_times):
        super().__init__()
        self.floor, self.rows, self.true_times = floor, rows, true_times
        self.wafer, self.expected, self.made = replace(wafer, lot_key=f"P{next(_lots)}"), Expected(), []
        self.rest = at(self.wafer.take(np.delete(np.arange(len(wafer)), rows)), 0)

    @initialize(cut=st.integers(0, 200))
    def send_the_other_dies(self, cut):
        for piece in (self.rest.take(rows) for rows in np.split(np.arange(len(self.rest)), [cut]) if len(rows)):
            self.path = f"/v1/wafers/{self.floor.submit(piece)['wafers'][0]['id']}"

    @rule(
        tests=st.lists(
            st.tuples(st.integers(0, DIES - 1), st.sampled_from(["clean", "clean", "outlier", "fail"])),
            min_size=1,
            max_size=4,
        ),
        data=st.data(),
    )
    def test_and_send(self, tests, data):
        start = len(self.made)
        for die, kind in tests:
            hours = len(self.made) if self.true_times else data.draw(st.none() | st.integers(0, 3))
            self.made.append(Attempt(len(self.made), die, kind, hours))
        self.send(data, () if self.true_times else self.made[start:])

    @precondition(lambda self: self.made)
    @rule(data=st.data())
    def send(self, data, in_order=()):
        file = [*in_order, *data.draw(st.lists(st.sampled_from(self.made), min_size=not in_order, max_size=4))]
        names = {"wf_key": data.draw(st.sampled_from(["01", "1"])), "lot_key": self.wafer.lot_key.swapcase()}
        content = FORMATS[data.draw(st.sampled_from(list(FORMATS)))](replace(self.rows_of(file), **names))
        reply = self.floor.client.post(LOTS, content=content).raise_for_status().json()
        self.expected.files[reply["id"]] = file
        self.expected.void_releases()

    @precondition(lambda self: self.expected.files and self.true_times)
    @rule(data=st.data())
    def withdraw(self, data):
        files = list(self.expected.files)
        submission = files[data.draw(st.integers(0, len(files) - 1))]
        self.floor.withdraw({"id": submission})
        del self.expected.files[submission]
        self.expected.void_releases()

    @rule(die=st.none() | st.integers(0, DIES - 1), action=st.sampled_from(["release", "release", "scrap"]))
    def dispose(self, die, action):
        own = self.expected.attempts(die)
        if die is not None and (not own or (own[-1].kind == "fail" and self.dies()[die]["in_doubt"])):
            return  # An engineer who settles a doubt does so rightly.
        path = self.path if die is None else f"{self.path}/dies/{self.dies()[die]['die_row']}"
        sequence = self.floor.get(self.path)["sequence"]
        body = {"action": action, "comment": f"at {sequence}", "sequence": sequence}
        status = self.floor.client.post(f"{path}/dispositions", json=body).status_code
        assert status == 201 or (status, action) == (409, "release")
        if action == "scrap":
            self.expected.scrapped.add(die)
        elif status == 201:
            self.expected.scrapped.discard(die)
            self.expected.released[die] = own

    @invariant()
    def nothing_bad_ships_and_all_else_does_unless_a_doubt_is_stated(self):
        was_scrapped = any(one["action"] == "scrap" for one in self.floor.get(f"{self.path}/dispositions")["items"])
        for die, row in self.dies().items():
            assert row["attempts"] == len(self.expected.attempts(die))
            assert self.expected.may_ship(die) or not row["ships"]
            if self.expected.may_ship(die) and not row["ships"]:
                assert row["wafer_status"] == "hold" or row["reason"] or was_scrapped
                assert row["in_doubt"] or row["wafer_status"] == "hold" or was_scrapped or not self.true_times

    def teardown(self):
        """The same attempts, in one tidy file."""
        attempts = [one for die in range(DIES) for one in self.expected.attempts(die)]
        if attempts and self.true_times:
            tidy = replace(one_after_another(self.rest, self.rows_of(attempts)), lot_key=f"P{next(_lots)}")
            paths = (self.path, f"/v1/wafers/{self.floor.submit(tidy)['wafers'][0]['id']}")
            names = ("die_x", "die_y", "decision", "score", "screened_before", "attempts")
            results = [set(zip(*map(self.floor.get(f"{path}/dies").get, names), strict=True)) for path in paths]
            assert results[0] == results[1]

    def rows_of(self, attempts):
        return one_after_another(*(probed(self.wafer, self.rows[a.die], a.kind, a.hours, a.number) for a in attempts))

    def dies(self):
        columns = self.floor.get(f"{self.path}/dies")
        places = list(zip(columns["die_x"], columns["die_y"], strict=True))
        wanted = {die: (self.wafer.die_x[row], self.wafer.die_y[row]) for die, row in enumerate(self.rows)}
        rows = {die: places.index(place) for die, place in wanted.items() if place in places}
        return {die: {name: column[row] for name, column in columns.items()} for die, row in rows.items()}


@pytest.mark.parametrize("true_times", [True, False])
def test_no_delivery_ships_a_die_that_failed_or_whose_screen_stands(line, recipe, wafer, good, true_times):
    line.set_recipe(**recipe, time_zone=ZONE)
    quick = settings(max_examples=15, stateful_step_count=12, suppress_health_check=list(HealthCheck))
    run_state_machine_as_test(lambda: Deliveries(line, wafer, good[:DIES], true_times), settings=quick)
