"""Earlier insertions that are given as files, for the commands that have no store."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from waferscreen.attempts.history import History
from waferscreen.attempts.log import wafer_key
from waferscreen.readers.reading import Places, Reading
from waferscreen.screening.insertions import Earlier, EarlierWafer, match_all, side_by_side
from waferscreen.screening.recipe import Recipe
from waferscreen.screening.retests import screen_history
from waferscreen.screening.wafer_result import WaferResult
from waferscreen_model.errors import InputError
from waferscreen_model.lazy import LazyWafers
from waferscreen_model.scoring.model import Model
from waferscreen_model.wafer import Wafer


@dataclass(frozen=True, eq=False)
class InsertionFiles:
    reading: Reading
    recipe: Recipe
    model: Model | None = None
    """Without one, only the tester's verdicts are known."""

    def histories(self, later: Wafer, unique_part_ids: bool | None) -> Iterator[History]:
        """Of the wafers that have the names of `later`. Packaged parts may come from any wafer of their lot."""
        lot, wafer = wafer_key(later, unique_part_ids) or (None, None)
        found = (places for key, places in self._wafers if key[0] == lot and wafer in (key[1], ""))
        return map(self.reading.history, found)

    @cached_property
    def _wafers(self) -> list[tuple[tuple[object, object], Places]]:
        keys = {place: key for key, places in self.reading.by_name.items() for place in places}
        return [(keys[next(iter(places))], places) for places in self.reading.wafers()]


@dataclass(frozen=True, eq=False)
class EarlierFiles:
    by_product: Mapping[str, InsertionFiles]
    recipe: Recipe
    """The later insertion's."""

    @classmethod
    def without_recipes(cls, readings: Mapping[str, Reading], later: Recipe, models: Mapping[str, Model]) -> Self:
        """The earlier insertions take from the `later` recipe only whether part ids are unique."""
        plain = Recipe(unique_part_ids=later.unique_part_ids)
        return cls({name: InsertionFiles(readings[name], plain, models.get(name)) for name in readings}, later)

    def check(self, model: Model) -> None:
        models = [model, *(files.model for files in self.by_product.values() if files.model)]
        needed = {*(self.recipe.follows or ()), *(name for one in models for name in one.manifest.options.after)}
        if lacking := sorted(needed - {model.manifest.product, *self.by_product}):
            raise InputError(f"The earlier insertion {lacking[0]} is needed too; add --after {lacking[0]}=FILE.")

    def screen(self, model: Model, history: History) -> WaferResult:
        """The later insertion's wafer."""
        insertions = self.of(history.latest, model.manifest.options.after)
        return screen_history(model, self.recipe, history, insertions=insertions)

    def of(self, later: Wafer, after: Sequence[str]) -> list[Earlier]:
        """An insertion on trial is there only if the model, which comes `after` some, needs it."""
        return [
            Earlier(name, [self._judged(files, one) for one in files.histories(later, self.recipe.unique_part_ids)])
            for name, files in self.by_product.items()
            if name in after or not files.recipe.advisory_only
        ]

    def joined(self, wafers: Sequence[Wafer], after: Sequence[str], strictly: bool = False) -> Sequence[Wafer]:
        """As a model that comes `after` those products reads them. `strictly` refuses one that cannot be joined."""

        def join(index: int) -> Wafer:
            wafer = wafers[index]
            matches = match_all(self._unjudged(wafer, after), wafer, self.recipe, after)
            for match in matches:
                if strictly and not match.found.any():
                    raise InputError(f"{wafer.name}: {match.trouble(self.recipe)}")
            return side_by_side(wafer, matches, after)[0]

        return LazyWafers(range(len(wafers)), join)

    def _unjudged(self, later: Wafer, products: Sequence[str]) -> list[Earlier]:
        found = ((name, self.by_product[name].histories(later, self.recipe.unique_part_ids)) for name in products)
        return [Earlier(name, [EarlierWafer.by_tester(one.latest) for one in histories]) for name, histories in found]

    def _judged(self, files: InsertionFiles, history: History) -> EarlierWafer:
        dies, binds = history.latest, not files.recipe.advisory_only
        if files.model is None:
            return EarlierWafer(dies, EarlierWafer.by_tester(dies).rejected & binds)
        insertions = self._unjudged(dies, files.model.manifest.options.after)
        result = screen_history(files.model, files.recipe, history, insertions=insertions)
        return EarlierWafer(dies, ~result.eligible & binds, bool(result.holds) and binds)
