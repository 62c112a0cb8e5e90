"""Finds confirmed failures among the dies of wafers, by their ids."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from waferscreen_model.errors import InputError
from waferscreen_model.names import same_name
from waferscreen_model.wafer import ABSENT, Indices, Wafer


@dataclass(frozen=True)
class DieId:
    """A blank lot or wafer stands for any."""

    lot_key: str = ""
    wf_key: str = ""
    die_x: int | None = None
    die_y: int | None = None
    part_id: str = ""

    @classmethod
    def of(cls, wafer: Wafer, row: int) -> "DieId":
        x, y = int(wafer.die_x[row]), int(wafer.die_y[row])
        if ABSENT in (x, y):
            return cls(wafer.lot_key, wafer.wf_key, part_id=str(wafer.part_id[row]))
        return cls(wafer.lot_key, wafer.wf_key, x, y)

    def __str__(self) -> str:
        place = f"part {self.part_id}" if self.die_x is None else f"({self.die_x}, {self.die_y})"
        return " ".join(filter(None, ("/".join(filter(None, (self.lot_key, self.wf_key))), place)))

    def rows_in(self, wafer: Wafer) -> Indices:
        names = ((self.lot_key, wafer.lot_key), (self.wf_key, wafer.wf_key))
        if any(listed and not same_name(listed, own) for listed, own in names):
            return np.empty(0, np.intp)
        if self.die_x is None:
            return np.flatnonzero(wafer.part_id == self.part_id)
        return np.flatnonzero((wafer.die_x == self.die_x) & (wafer.die_y == self.die_y))


class FailureSearch:
    """Looks for the failures in one wafer after another; `check` then insists that each was found once."""

    def __init__(self, failures: Iterable[DieId]) -> None:
        self._found = Counter(dict.fromkeys(failures, 0))

    def rows(self, wafer: Wafer) -> Indices:
        return np.unique(np.fromiter(self._rows(wafer), np.intp))

    def check(self) -> None:
        if absent := [die for die, count in self._found.items() if count == 0]:
            raise InputError(
                f"{len(absent):,} of the {len(self._found):,} confirmed failures, such as {absent[0]}, are not among "
                "the dies given; add the files of their wafers, or check their ids."
            )
        if unclear := [die for die, count in self._found.items() if count > 1]:
            raise InputError(f"The confirmed failure {unclear[0]} fits several dies; give its lot_key and wf_key.")

    def _rows(self, wafer: Wafer) -> Iterator[int]:
        for die in self._found:
            rows = die.rows_in(wafer)
            self._found[die] += len(rows)
            yield from rows.tolist()
