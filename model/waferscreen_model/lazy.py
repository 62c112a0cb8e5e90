"""A list of wafers that need not fit in memory together."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, overload

from waferscreen_model.wafer import Wafer


@dataclass(frozen=True, eq=False)
class LazyWafers(Sequence[Wafer]):
    """Calls `load` with a wafer's key each time that the wafer is asked for, and keeps none."""

    keys: Sequence[Any]
    load: Callable[[Any], Wafer]

    def __len__(self) -> int:
        return len(self.keys)

    def __iter__(self) -> Iterator[Wafer]:
        return map(self.load, self.keys)

    @overload
    def __getitem__(self, index: int) -> Wafer: ...
    @overload
    def __getitem__(self, index: slice) -> "LazyWafers": ...
    def __getitem__(self, index: int | slice) -> "Wafer | LazyWafers":
        return LazyWafers(self.keys[index], self.load) if isinstance(index, slice) else self.load(self.keys[index])
