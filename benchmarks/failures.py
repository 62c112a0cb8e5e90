"""What the product gains from confirmed failures: on UCR Wafer, on a recurring simulated defect, and on SECOM."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.aewgan import figures, ucr_rows
from benchmarks.datasets import labelled_table, population
from benchmarks.detection import UNSCORED
from benchmarks.records import Records, markdown, options
from waferscreen_model.confirmed import DieId
from waferscreen_model.evaluation.metrics import ranking_figures
from waferscreen_model.scoring.model import Model
from waferscreen_model.simulate import Fab
from waferscreen_model.training.trainer import TrainingOptions, train
from waferscreen_model.wafer import Doubles, Mask, Wafer

_STRENGTH = 1.75  # at which the unsupervised model catches about half


def _train(wafers: Sequence[Wafer], failures: Sequence[DieId], seed: int) -> Model:
    with tempfile.TemporaryDirectory() as folder:
        train(wafers, Path(folder), TrainingOptions("benchmark", seed=seed, failures=tuple(failures)))
        return Model.load(Path(folder))


def _scores(model: Model, wafers: Sequence[Wafer]) -> tuple[Doubles, Doubles]:
    """With the known-failure evidence, and as the same model scores without it."""
    both = []
    for wafer in wafers:
        scored, scores = model.examine(wafer).scored, np.full((2, len(wafer)), UNSCORED)
        unaided = replace(model.detector, known=None).score(scored.observation)
        scores[:, scored.observation.rows] = scored.score, unaided.score
        both.append(scores)
    return tuple(np.hstack(both))


def _on_table(name: str, healthy: np.ndarray, failures: np.ndarray, rest: np.ndarray, seed: int) -> list[dict]:
    table, bad = labelled_table(name)
    model = _train([population(table, np.r_[healthy, failures])], [DieId(part_id=str(row)) for row in failures], seed)
    (scores, unaided), truth = _scores(model, [population(table, rest)]), bad[rest]
    stopped = scores > model.threshold()
    return [
        figures(truth, scores > model.manifest.failures.cut_off, scores)
        | {
            "AUC unaided": ranking_figures(unaided, truth)["auroc"],
            "recall at 95%": ranking_figures(scores, truth)["recall"],
        }
        | {"shipped recall": stopped[truth].mean(), "yield loss": stopped[~truth].mean()}
        | {"note": model.manifest.failures.note}
    ]


def ucr_wafer(seed: int) -> list[dict]:
    return _on_table("ucr_wafer", *ucr_rows(labelled_table("ucr_wafer")[1], seed), seed)


def secom(seed: int) -> list[dict]:
    """The first two thirds of the runs train, with their failures."""
    bad = labelled_table("secom")[1]
    early, late = np.split(np.arange(len(bad)), [2 * len(bad) // 3])
    return _on_table("secom", early[~bad[early]], early[bad[early]], late, seed)


def recurring(seed: int) -> list[dict]:
    fab = Fab(tests=200, dies=600, seed=100 + seed)
    lot = partial(fab.lot, seed=seed, fail_rate=0)
    past = [lot(key, wafers=3, defect_rate=0.008, kinds=["recurring"], strength=_STRENGTH) for key in "AB"]
    defects = [defect for one in past for defect in one.defects][:20]
    returns = [DieId(defect.lot_key, defect.wf_key, defect.die_x, defect.die_y) for defect in defects]
    model, row = _train([wafer for one in past for wafer in one.wafers], returns, seed), {"failures": len(returns)}
    for name, defect in (("recurring", {"kinds": ["recurring"], "strength": _STRENGTH}), ("other", {})):
        later = lot(name, wafers=12, defect_rate=0.03, **defect)
        bad = np.concatenate([_marked(wafer, later.defects) for wafer in later.wafers])
        aided, unaided = (ranking_figures(scores, bad)["recall"] for scores in _scores(model, later.wafers))
        row |= {f"{name} recall unaided": unaided, f"{name} recall": aided}
    return [row | {"note": model.manifest.failures.note}]


def _marked(wafer: Wafer, defects: Sequence) -> Mask:
    return np.isin(np.arange(len(wafer)), [defect.row for defect in defects if defect.wf_key == wafer.wf_key])


def main() -> None:
    parser = options(__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()
    records = Records(arguments.work / "failures.jsonl")
    for seed in range(arguments.seeds):
        for experiment in (ucr_wafer, recurring, secom):
            records.measure(partial(experiment, seed), set=experiment.__name__, seed=seed)
    print(markdown(records.table().drop(columns=["seed", "note"]).groupby("set", sort=False).mean().T))


if __name__ == "__main__":
    main()
