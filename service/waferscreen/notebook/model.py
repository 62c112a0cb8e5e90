"""A trained model that screens and explains DataFrames."""

import warnings
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from waferscreen.attempts.history import History
from waferscreen.notebook.frames import Dies, Source
from waferscreen.notebook.settings import FilePath, settings_of
from waferscreen.readers.options import ReadOptions
from waferscreen.screening import screen as screening
from waferscreen.screening.earlier_files import EarlierFiles
from waferscreen.screening.recipe import Recipe
from waferscreen.screening.result_table import result_table
from waferscreen.screening.wafer_result import WaferResult
from waferscreen_model.bundle.folder import Bundle, write_bundle
from waferscreen_model.bundle.manifest import Manifest
from waferscreen_model.bundle.runtime import RuntimeName
from waferscreen_model.errors import InputError
from waferscreen_model.parallel import in_parallel
from waferscreen_model.scoring import model as scoring
from waferscreen_model.scoring.results import Decision
from waferscreen_model.wafer import Indices, Spec, Wafer

After = Mapping[str, Dies]
"""By product: the same dies at an earlier insertion."""


def load(folder: FilePath, runtime: RuntimeName = "onnx") -> "Model":
    """A model from the folder that `Model.save` or `waferscreen train` wrote."""
    model = Model(scoring.Model.load(Path(folder).expanduser(), runtime))
    if advice := model.manifest.retraining_advice:
        warnings.warn(advice, stacklevel=2)
    return model


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """Made by `train` or `load`. It never changes, so threads may share it."""

    scorer: scoring.Model

    @property
    def manifest(self) -> Manifest:
        return self.scorer.manifest

    def save(self, folder: FilePath) -> None:
        """Replaces an earlier model in the folder, and nothing else."""
        write_bundle(self.scorer.bundle, Path(folder).expanduser())

    def screen(
        self,
        dies: Dies,
        *,
        after: After | None = None,
        after_models: Sequence["Model"] = (),
        close_lots: bool = False,
        **settings: Any,
    ) -> pd.DataFrame:
        """The result table, with the index of `dies`. Rows that test the same die all get that die's result.

        `settings` are `decimal`, `recipe` (a path or a dict), and any of a recipe's own, such as `target_yield`.
        A die does not ship if it failed in `after`, or if that insertion's model, in `after_models`, screens it.
        Each hold is given as a warning, and listed in the table's `attrs["holds"]`.
        """
        screened = _Screened.of(self.scorer, dies, after, settings, after_models)
        results = screening.close_lots(screened.results) if close_lots else screened.results
        frame: pd.DataFrame = pa.concat_tables(map(result_table, results)).take(screened.dies).to_pandas()
        frame.index = screened.index
        frame.attrs["holds"] = [f"{one.dies.name} is held. {hold.message}" for one in results for hold in one.holds]
        for message in frame.attrs["holds"]:
            warnings.warn(message, stacklevel=2)
        return frame

    def explain(
        self,
        dies: Dies,
        rows: Sequence[Hashable] | None = None,
        *,
        top: int | None = 5,
        after: After | None = None,
        **settings: Any,
    ) -> pd.DataFrame:
        """The `top` most deviant tests of each screened die, or of the `rows` with those labels, under its label.

        Give whole wafers as `dies`, since a die is judged among the others. With `top=None` every test is listed.
        """
        screened = _Screened.of(self.scorer, dies, after, settings)
        places = screened.places(rows)
        starts = np.cumsum([0, *(len(result.dies) for result in screened.results)])
        wafer_of = np.searchsorted(starts, screened.dies[places], "right") - 1
        parts: dict[int, pd.DataFrame] = {}
        for at in np.unique(wafer_of).tolist():
            examined = self.scorer.examine(screened.wafers[at], screened.results[at].recipe.approvals)
            for place in places[wafer_of == at].tolist():
                parts[place] = _explanation(self.scorer, examined, screened.dies[place] - starts[at]).iloc[:top]
        ordered = [parts[place] for place in places.tolist()]
        frame = pd.concat(ordered) if ordered else pd.DataFrame(columns=_EXPLAINED)
        return frame.set_axis(screened.index[places.repeat(list(map(len, ordered)))])

    def __repr__(self) -> str:
        manifest, calibration = self.manifest, self.manifest.calibration
        return (
            f"<waferscreen.Model {manifest.version} of {manifest.product!r}: {len(manifest.tests):,} tests, trained on "
            f"{manifest.training_dies:,} dies; threshold {calibration.threshold:.3f} for a yield of "
            f"{manifest.target_yield:.1%} ({calibration.yield_low:.1%} to {calibration.yield_high:.1%} on a new lot)>"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return _from_bundle, (self.scorer.bundle,)


def _from_bundle(bundle: Bundle) -> Model:
    return Model(scoring.Model(bundle))


def earlier_files(
    after: After | None, recipe: Recipe, options: ReadOptions, models: Sequence[Model] = ()
) -> EarlierFiles:
    scorers = {one.manifest.product: one.scorer for one in models}
    if lacking := sorted(scorers.keys() - (after or {}).keys()):
        raise InputError(f"There is a model for {lacking[0]}, but no dies; give them in `after`.")
    readings = {name: Source.of(dies, options).reading for name, dies in (after or {}).items()}
    return EarlierFiles.without_recipes(readings, recipe, scorers)


@dataclass(frozen=True, eq=False)
class _Screened:
    wafers: Sequence[Wafer]
    """As the model reads them."""
    results: list[WaferResult]
    index: "pd.Index[Any]"
    dies: Indices
    """For each label of `index`, its die, counted through all wafers."""

    @classmethod
    def of(
        cls,
        model: scoring.Model,
        dies: Dies,
        after: After | None,
        settings: Mapping[str, Any],
        after_models: Sequence[Model] = (),
    ) -> Self:
        recipe, options = settings_of(**settings)
        source, earlier = Source.of(dies, options), earlier_files(after, recipe, options, after_models)
        earlier.check(model)

        def screen(history: History) -> tuple[WaferResult, Indices]:
            return earlier.screen(model, history), history.die_of_row

        results, dies_of_logs = zip(*in_parallel(screen, source.histories()), strict=True)
        wafers = earlier.joined(source.latest(), model.manifest.options.after)
        return cls(wafers, list(results), *source.dies_of_rows(dies_of_logs))

    def places(self, labels: Sequence[Hashable] | None) -> Indices:
        """In `index`: of these labels, or else of the dies that the model screened."""
        if labels is None:
            decisions = np.concatenate([result.scores.decision for result in self.results])
            return np.flatnonzero(decisions[self.dies] == Decision.SCREEN)
        if unknown := [label for label in labels if label not in self.index]:
            raise InputError(f"No row has the label {unknown[0]!r}.")
        return np.asarray(self.index.get_indexer_for(pd.Index(list(labels))), np.intp)


_EXPLAINED = ["test", "measured", "expected", "deviation", "unit", "low", "high"]


def _explanation(model: scoring.Model, examined: scoring.Examined, row: int) -> pd.DataFrame:
    found = model.explain(examined, row)
    order = np.argsort(-np.abs(found.deviation), kind="stable")
    specs = (vars(examined.wafer.specs.get(model.tests[test], Spec())).values() for test in order)
    numbers = (np.array(model.tests)[order], found.measured[order], found.expected[order], found.deviation[order])
    frame = pd.DataFrame(dict(zip(_EXPLAINED, (*numbers, *zip(*specs, strict=True)), strict=True)))
    if not found.changes:
        return frame
    changes = pd.DataFrame(found.changes).drop_duplicates("test", keep="last")
    return frame.merge(changes[["test", "product", "earlier", "healthy_change"]], how="left")
