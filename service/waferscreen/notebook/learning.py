"""Training and evaluating from Python. Both need the `train` extra."""

import tempfile
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import pandas as pd

from waferscreen.errors import train_extra
from waferscreen.notebook.frames import Dies, Source, paths_of
from waferscreen.notebook.model import Model, earlier_files, load
from waferscreen.notebook.settings import FilePath, settings_of
from waferscreen.outputs.files import replacing
from waferscreen.readers.die_lists import die_ids, dies_under_header, read_die_list
from waferscreen.readers.options import ReadOptions
from waferscreen.readers.reading import list_uploads
from waferscreen_model.bundle.manifest import ChoiceOfTests
from waferscreen_model.confirmed import DieId
from waferscreen_model.errors import InputError
from waferscreen_model.wafer import Wafer

if TYPE_CHECKING:
    from waferscreen_model.training.trainer import TrainingOptions


def train(
    dies: Dies,
    product: str,
    *,
    preset: Literal["default", "paper"] = "default",
    target_yield: float = 0.95,
    only: str | None = None,
    exclude: str | None = None,
    keep: str | None = None,
    programs: str | None = None,
    contact: str | None = None,
    failures: Dies | None = None,
    after: Mapping[str, Dies] | None = None,
    device: Literal["auto", "cpu", "cuda"] = "auto",
    seed: int = 42,
    **settings: Any,
) -> Model:
    """Learn healthy silicon from the tester-passed dies. The keywords are the options of `waferscreen train`.

    `settings` say how to read, as for `read`. What training has to say of the data is given as warnings.
    """
    with train_extra():
        from waferscreen_model.training.trainer import TrainingOptions

    recipe, options = settings_of(**settings)
    patterns = {"only": only, "exclude": exclude, "keep": keep, "programs": programs, "contact": contact}
    tests = ChoiceOfTests.model_validate(patterns | {"after": tuple(after or ())})
    wafers = earlier_files(after, recipe, options).joined(Source.of(dies, options).latest(), tests.after, strictly=True)
    confirmed = _listed(failures, options) or ()
    return train_wafers(wafers, TrainingOptions(product, preset, target_yield, seed, tests, device, True, confirmed))


def train_wafers(wafers: Sequence[Wafer], options: "TrainingOptions") -> Model:
    from waferscreen_model.training import trainer

    with tempfile.TemporaryDirectory() as folder:
        for message in trainer.train(wafers, Path(folder), options).warnings:
            warnings.warn(message, stacklevel=3)
        return load(folder)


def evaluate(
    dies: Dies,
    model: Model,
    *,
    failures: Dies | None = None,
    plant: bool = False,
    yields: Sequence[float] = (),
    die_cost: float | None = None,
    escape_cost: float | None = None,
    defect_ppm: float | None = None,
    report: FilePath | None = None,
    after: Mapping[str, Dies] | None = None,
    seed: int = 42,
    **settings: Any,
) -> pd.DataFrame:
    """The recall of the model, of PAT and of NNR at each yield. The keywords are those of `waferscreen evaluate`.

    `report` is where to write the HTML report. Given the costs, the table's `attrs["cheapest_yield"]` is set.
    """
    with train_extra():
        from waferscreen_model.evaluation.assessment import EvaluationOptions, assess
        from waferscreen_model.evaluation.cost import Stakes
        from waferscreen_model.evaluation.report import evaluation_report

    recipe, options = settings_of(**settings)
    stakes, earlier = Stakes.given(die_cost, escape_cost, defect_ppm), earlier_files(after, recipe, options)
    earlier.check(model.scorer)
    wafers = earlier.joined(Source.of(dies, options).latest(), model.manifest.options.after, strictly=True)
    chosen = EvaluationOptions(_listed(failures, options), plant, tuple(yields), stakes, seed, progress=True)
    with train_extra():
        found = assess(model.scorer, wafers, chosen)
    if report:
        with replacing(Path(report).expanduser()) as stream:
            stream.write(evaluation_report(found))
    recalls = [
        {"recall": one.recall.value, "recall_low": one.recall.low, "recall_high": one.recall.high}
        for one in found.comparisons
    ]
    frame = pd.DataFrame(recalls).join(pd.DataFrame(found.comparisons).drop(columns="recall"))
    if found.costs:
        frame.attrs["cheapest_yield"] = float(1 - found.costs.loss[found.costs.best])
    return frame.set_index(["target_yield", "screen"])


def _listed(failures: Dies | None, options: ReadOptions) -> tuple[DieId, ...] | None:
    if failures is None:
        return None
    if not isinstance(failures, pd.DataFrame):
        return die_ids(read_die_list(list_uploads(paths_of(failures)), options))
    named = [level for level in failures.index.names if level and level not in failures.columns]
    cells = (failures.reset_index(named) if named else failures).astype("string").fillna("")
    rows = iter([list(map(str, cells.columns)), *cells.to_numpy().tolist()])
    if not (ids := die_ids(dies_under_header(rows, options.columns, "row"))) and len(failures):
        raise InputError("The failures need the columns die_x and die_y, or part_id.")
    return ids
