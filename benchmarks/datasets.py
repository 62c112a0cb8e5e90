"""The splits that every detector is measured on."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from waferscreen.readers.reading import read
from waferscreen_model.evaluation.planting import plant
from waferscreen_model.evaluation.stand_ins import two_folds
from waferscreen_model.evaluation.trials import kinds_of
from waferscreen_model.simulate import Fab
from waferscreen_model.wafer import Mask, Texts, Wafer


@dataclass(frozen=True, eq=False)
class Split:
    train: Sequence[Wafer]
    test: Sequence[Wafer]
    kinds: Texts
    """Of each test die's defect; blank for a healthy die."""
    culprits: Texts | None = None

    @property
    def defective(self) -> Mask:
        return self.kinds != ""


def sample_data() -> Path:
    return Path(
        os.environ.get("WAFERSCREEN_SAMPLE_DATA") or sys.exit("Set WAFERSCREEN_SAMPLE_DATA to the data folder.")
    )


def labelled_table(name: str) -> tuple[pd.DataFrame, Mask]:
    """A public table without its label and id columns, and which rows are bad."""
    folder = sample_data() / name
    if name == "htp":
        table = pd.read_csv(folder / "HTP.csv")
        return table.drop(columns=["part", "customer_return"]), (table["customer_return"] == 1).to_numpy()
    if name == "secom":
        table = pd.read_csv(folder / "uci-secom.csv.gz")
        return table.drop(columns=["Time", "Pass/Fail"]), (table["Pass/Fail"] == 1).to_numpy()
    table = pd.concat(
        [pd.read_csv(folder / f"Wafer_{part}.tsv.gz", sep="\t", header=None) for part in ("TRAIN", "TEST")]
    )
    return table.drop(columns=0).rename(columns="t{:03}".format), (table[0] == -1).to_numpy()


def population(table: pd.DataFrame, rows: np.ndarray) -> Wafer:
    return Wafer.of(table.to_numpy()[rows], list(table.columns), part_id=rows.astype(str).astype(object))


def _halves(name: str, seed: int) -> Split:
    """A random half of the healthy rows trains; the rest is scored."""
    table, bad = labelled_table(name)
    train = np.random.default_rng(seed).permutation(np.flatnonzero(~bad))[: (~bad).sum() // 2]
    test = np.setdiff1d(np.arange(len(table)), train)
    return Split([population(table, train)], [population(table, test)], np.where(bad[test], "real", "").astype(object))


def _fixed(name: str) -> Split:
    folder, keys = sample_data() / name, ["lot_key", "wf_key", "die_x", "die_y"]
    test = list(read([folder / "test.parquet"]))
    dies = pd.concat(pd.DataFrame({key: getattr(wafer, key) for key in keys}) for wafer in test)
    truth = dies.merge(pd.read_csv(folder / "defects.csv"), on=keys, how="left").fillna("")
    culprits = truth["culprit"].to_numpy(object) if "culprit" in truth else None
    return Split(list(read([folder / "train.parquet"])), test, truth["kind"].to_numpy(object), culprits)


def _few_dies(seed: int) -> Split:
    split = _fixed("planted")
    wafer = split.train[0]
    return Split([wafer.take(np.random.default_rng(seed).permutation(len(wafer))[:300])], split.test, split.kinds)


def simulated(seed: int, *, curved: bool = False, tests: int = 200, dies: int = 600, **test_lot: object) -> Split:
    """Six healthy wafers of two lots train; six of two other lots, with 4% defects, are scored."""
    fab = Fab(tests=tests, dies=dies, seed=seed, curved=curved)
    train = [wafer for key in ("A", "B") for wafer in fab.lot(key, wafers=3, seed=seed, fail_rate=0).wafers]
    options = {"wafers": 3, "seed": seed, "fail_rate": 0, "defect_rate": 0.04} | test_lot
    lots = [fab.lot(key, **options) for key in ("C", "D")]
    test = [wafer for lot in lots for wafer in lot.wafers]
    found = {(defect.lot_key, defect.wf_key, defect.row): defect for lot in lots for defect in lot.defects}
    defects = [found.get((wafer.lot_key, wafer.wf_key, row)) for wafer in test for row in range(len(wafer))]
    labels = (np.array([getattr(defect, part, "") for defect in defects], object) for part in ("kind", "culprit"))
    return Split(train, test, *labels)


def _contaminated(name: str, seed: int) -> Split:
    """1% of the training dies get a defect that the trainer is not told of."""
    split, rng = _fixed(name), np.random.default_rng(seed)
    return replace(split, train=[plant(wafer, wafer.passed, 0.01, rng)[0] for wafer in split.train])


def _escapes(case: str) -> Iterator[Split]:
    """One half trains, with its escapes unlabelled among the rest, and the other is scored."""
    table, columns = pd.read_parquet(sample_data() / "escapes" / f"{case}.parquet"), ["die_x", "die_y", "site"]
    tests, names = list(table.columns.drop(["lot_key", "wf_key", *columns, "escape", "half"])), table.iloc[0]
    wafer = Wafer.of(table[tests], tests, lot_key=names["lot_key"], wf_key=names["wf_key"], **table[columns])
    for fold in two_folds([wafer], [table["escape"].to_numpy()], [(table["half"] == "A").to_numpy()]):
        yield Split(list(fold.train), list(fold.test), kinds_of(fold.escapes[0], "real"))


def real_wafer(name: str) -> Wafer:
    return read(list(sample_data().glob(f"stdf/{name}*")))[0]


ESCAPES = ("d10_iddq_delta", "d10_iddq_first", "d10_adc", "a530_ref", "a530_later")

# The simulator's seeds here start at 100; the detector's settings were chosen on lower ones.
SPLITS: dict[str, Callable[[int], Split]] = {
    "planted": lambda _: _fixed("planted"),
    "planted_300": _few_dies,
    "simulated": lambda _: _fixed("simulated"),
    "planted_dirty": lambda seed: _contaminated("planted", seed),
    "simulated_dirty": lambda seed: _contaminated("simulated", seed),
    "htp": lambda seed: _halves("htp", seed),
    "ucr_wafer": lambda seed: _halves("ucr_wafer", seed),
    "secom": lambda seed: _halves("secom", seed),
    "simulator": lambda seed: simulated(100 + seed),
    "curved": lambda seed: simulated(100 + seed, curved=True, kinds=["off_manifold"]),
}
SETS = (*ESCAPES, *SPLITS)


def folds(name: str, seed: int) -> dict[str, Split]:
    """The splits of a set, each under a name for its model."""
    if name in ESCAPES:
        return {f"{name}_{half}": split for half, split in zip("AB", _escapes(name), strict=True)}
    return {name: SPLITS[name](seed)}
