"""Lays a wafer's earlier insertions over it: what they hold against its dies, and their results as more columns."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from waferscreen.attempts.matching import find_misfit, match_dies
from waferscreen.screening.holds import Hold
from waferscreen.screening.recipe import Recipe
from waferscreen.screening.wafer_result import Past
from waferscreen_model.insertion import earlier_name
from waferscreen_model.names import same_name
from waferscreen_model.wafer import Indices, Mask, Texts, Wafer


@dataclass(frozen=True, eq=False)
class EarlierWafer:
    dies: Wafer
    """Each by its last attempt."""
    rejected: Mask
    held: bool = False

    @classmethod
    def by_tester(cls, dies: Wafer) -> Self:
        """Where no model has screened it."""
        return cls(dies, ~dies.passed | dies.aborted)


@dataclass(frozen=True, eq=False)
class Earlier:
    """What one earlier insertion has under a wafer's names: nothing yet, that wafer, or several that might be it."""

    product: str
    wafers: Sequence[EarlierWafer] = ()
    awaited: bool = True


@dataclass(frozen=True, eq=False)
class Match:
    """An earlier insertion, die by die. The masks follow `later`."""

    earlier: Earlier
    later: Wafer
    pairs: Sequence[tuple[EarlierWafer, Indices]]
    """With `match_dies` of each. Empty if there is a `misfit`, so that the wrong dies are never joined."""
    misfit: str = ""

    @classmethod
    def of(cls, earlier: Earlier, later: Wafer, recipe: Recipe) -> Self:
        of_sublot = [one for one in earlier.wafers if later.sublot and same_name(one.dies.sublot, later.sublot)]
        pairs = []
        for one in of_sublot or earlier.wafers:
            places = match_dies(one.dies, later, bool(recipe.unique_part_ids))
            if misfit := find_misfit(one.dies, later, places, recipe.limits.insertion_resemblance):
                return cls(earlier, later, (), misfit)
            pairs += [(one, places)] if (places >= 0).any() else []
        return cls(earlier, later, pairs)

    @cached_property
    def found(self) -> Mask:
        return self._dies([places for _, places in self.pairs])

    @cached_property
    def rejected(self) -> Mask:
        return self._dies([places[one.rejected] for one, places in self.pairs])

    @cached_property
    def usable(self) -> Mask:
        """A die that failed there is not learned from or scored: its results stop early or lie past their limits."""
        return self.found & ~self._dies([places[~one.dies.passed | one.dies.aborted] for one, places in self.pairs])

    def results(self) -> Wafer:
        """The later dies with their earlier results, which are blank for those that are not `usable`."""
        tests = tuple(dict.fromkeys(test for one, _ in self.pairs for test in one.dies.tests))
        values = np.full((len(self.later), len(tests)), np.nan, np.float32, order="F")
        for one, places in self.pairs:
            dies = (places >= 0) & self.usable[places]
            values[places[dies]] = one.dies.take(dies).with_tests(tests).values
        specs = {test: spec for one, _ in self.pairs for test, spec in one.dies.specs.items()}
        return replace(self.later, tests=tests, values=values, specs=specs)

    def trouble(self, recipe: Recipe) -> str:
        """Why dies are not `found`."""
        product, later = self.earlier.product, self.later
        if self.misfit:
            return f"The dies do not line up with those at {product}: {self.misfit}."
        if not (recipe.unique_part_ids or (later.lot_key and later.wf_key and later.located.any())):
            return (
                f"The dies cannot be matched with those at {product}. That takes a lot, a wafer and coordinates, or "
                "part ids that are declared unique (unique_part_ids in the recipe, or --unique-part-ids)."
            )
        some = f" for {(later.passed & ~self.found).sum()} of {later.passed.sum()} tester-passed dies"
        return f"The earlier insertion {product} has not arrived{some * bool(self.found.any())}."

    def _dies(self, rows: Sequence[Indices]) -> Mask:
        return np.isin(np.arange(len(self.later)), np.concatenate([[-1], *rows]))


def match_all(earlier: Sequence[Earlier], later: Wafer, recipe: Recipe, after: Sequence[str]) -> list[Match]:
    """`after` are the products that the model needs. One that is not among `earlier` has not arrived."""
    lacking = [Earlier(product) for product in after if all(one.product != product for one in earlier)]
    return [Match.of(one, later, recipe) for one in (*earlier, *lacking)]


def side_by_side(wafer: Wafer, matches: Sequence[Match], after: Sequence[str]) -> tuple[Wafer, Texts]:
    """The wafer with its results at the products `after` as more tests, and for each die why it lacks those, if so.

    Such a die counts as aborted, so that training and scoring pass over it.
    """
    lacking, tested = np.full(len(wafer), "", object), None
    for match in (match for match in matches if match.earlier.product in after):
        product, results = match.earlier.product, match.results()
        tested = ~np.isnan(wafer.values).all(axis=1) if tested is None else tested
        results.values[~tested] = np.nan
        lacking[wafer.passed & tested & ~match.usable] = f"it has no usable results at {product}"
        wafer = replace(
            wafer,
            tests=(*wafer.tests, *(earlier_name(product, test) for test in results.tests)),
            values=np.concatenate([wafer.values.T, results.values.T]).T,
            specs={**wafer.specs, **{earlier_name(product, test): spec for test, spec in results.specs.items()}},
            aborted=wafer.aborted | (lacking != ""),
        )
    return wafer, lacking


def joined_to(wafer: Wafer, earlier: Mapping[str, Wafer]) -> Wafer:
    """`side_by_side`, where each product's wafer is already at hand."""
    insertions = [Earlier(product, [EarlierWafer.by_tester(dies)]) for product, dies in earlier.items()]
    return side_by_side(wafer, match_all(insertions, wafer, Recipe(), ()), list(earlier))[0]


def bind(match: Match, past: Past, recipe: Recipe) -> Iterator[Hold]:
    """Note in `past` what the earlier insertion holds against each die, and give what it holds against the wafer."""
    product, passed = match.earlier.product, match.later.passed
    past.rejected_at[match.rejected & passed & (past.rejected_at == "")] = product
    if any(one.held for one, _ in match.pairs):
        yield Hold(cause="earlier_held", message=f"The wafer is held at {product}; settle that hold there.")
    absent = passed & ~match.found & match.earlier.awaited
    if match.misfit:
        past.doubt(passed, f"its wafer does not line up with {product}, so it may have been rejected there")
        settle = (
            "Withdraw the submission that is wrong and send it with the right ids; or, if they are right, set "
            "limits.insertion_resemblance to 0 and rescore."
        )
        yield Hold(cause="earlier_misfit", message=f"{match.trouble(recipe)} {settle}")
    elif absent.sum() > recipe.limits.unscored_share * passed.sum():
        yield Hold(cause="earlier_missing", message=match.trouble(recipe))
    else:
        past.doubt(absent, f"it has no test at {product}")
