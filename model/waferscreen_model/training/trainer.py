"""Training from end to end: wafers in, a checked bundle out."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import overload

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from waferscreen_model.bundle.folder import REPORT, check_destination, flatten, pack, seal, write_bundle
from waferscreen_model.bundle.manifest import Manifest, check_product_name
from waferscreen_model.bundle.runtime import open_graphs
from waferscreen_model.confirmed import DieId
from waferscreen_model.detector.detector import Detector
from waferscreen_model.detector.evidence import Groups
from waferscreen_model.detector.ranking import check_yield, dies_needed
from waferscreen_model.errors import InputError
from waferscreen_model.programs import program_names
from waferscreen_model.rules.baseline import fit_baseline
from waferscreen_model.training.calibration import calibrate
from waferscreen_model.training.dataset import Dataset, conform, prepare
from waferscreen_model.training.export import export
from waferscreen_model.training.fitting import fit, held_out_of
from waferscreen_model.training.known_failures.classifier import Examples
from waferscreen_model.training.known_failures.learning import Lesson, learn, observe
from waferscreen_model.training.phases import Hardware
from waferscreen_model.training.presets import PRESETS, Preset
from waferscreen_model.training.report import training_report
from waferscreen_model.training.sampling import Folds, draw_sample, split
from waferscreen_model.training.selection import TestChoice
from waferscreen_model.wafer import Mask, Wafer

MIN_DIES = 60

_MAX_RESULTS_FOR_TEN_FOLDS = 4_000_000


@dataclass(frozen=True)
class TrainingOptions:
    product: str
    preset: str | Preset = "default"
    target_yield: float = 0.95
    seed: int = 42
    tests: TestChoice = field(default_factory=TestChoice)
    programs: str | None = None
    device: str = "auto"
    progress: bool = False
    failures: tuple[DieId, ...] = ()
    """Confirmed bad dies among the wafers'."""


def train(wafers: Sequence[Wafer], out: Path, options: TrainingOptions) -> Manifest:
    """`wafers` may load lazily: each is visited two or three times, and only a sample of bounded size is kept."""
    preset = PRESETS[options.preset] if isinstance(options.preset, str) else options.preset
    hardware, rng = Hardware.choose(options.device, options.progress), np.random.default_rng(options.seed)
    check_product_name(options.product)
    check_yield(options.target_yield)
    check_destination(out)
    if options.failures and preset.as_published:
        raise InputError("The paper's recipe has no use for confirmed failures; use the default preset.")
    sample = draw_sample(wafers, rng, options.failures)
    data = prepare(sample, options.tests, preset)
    sample.wafers.clear()
    programs = program_names(data.tests, options.programs)
    groups = Groups.of(programs)
    folds, calibrating = _plan(data, preset, options.target_yield, rng)
    if options.progress:
        print(f"Learning {len(data.tests):,} tests from {data.dies:,} dies on {hardware.device}", file=sys.stderr)
    with _reproducibly(options.seed, preset):
        fitted = fit(data, groups, folds, preset, hardware)
        files = export(fitted.networks, fitted.inputs, fitted.places)
        graphs = open_graphs(files, "onnx")
        detector = Detector(fitted.statistics, groups, graphs, preset.as_published, preset.scoring_batch_dies)
        lesson = Lesson(None, {kind: values[calibrating] for kind, values in fitted.evidence.items()}, preset.weights)
        whole = Conformed(wafers, data.tests)
        if options.failures:
            healthy = Examples(fitted.networks.framed, fitted.crossed.signals)
            observed = observe(detector, whole, options.failures)
            lesson = learn(observed, healthy, lesson.evidence, preset.weights, options.target_yield, rng)
            files |= lesson.files
            detector = replace(detector, graphs=open_graphs(files, "onnx"), known=lesson.known)
        calibrated = calibrate(detector, data.wafers, lesson.evidence, data.wafer_of_die[calibrating], lesson.weights)
        files["baseline.npz"] = pack(flatten(fit_baseline(whole)))
    files["statistics.npz"], files["calibration.npz"] = pack(flatten(fitted.statistics)), pack(calibrated.to_arrays())
    manifest = Manifest(
        product=options.product,
        created_at=datetime.now(UTC),
        preset=preset.name,
        seed=options.seed,
        target_yield=options.target_yield,
        tests=data.tests,
        programs=programs,
        units=data.units,
        left_out=data.left_out,
        has_verdicts=sample.has_verdicts,
        setup=data.setup,
        training_dies=data.dies,
        training_wafers=len(data.wafers),
        training_lots=tuple(sorted({wafer.lot_key for wafer in data.wafers})),
        as_published=preset.as_published,
        weights=dict(lesson.weights),
        batch_dies=preset.scoring_batch_dies,
        calibration=calibrated.summarize(folds.held_out, options.target_yield),
        failures=lesson.summary,
    )
    files[REPORT] = training_report(
        seal(manifest, files).manifest, sample, data, calibrated, fitted.networks.losses, lesson.figures
    )
    bundle = seal(manifest, files)
    write_bundle(bundle, out)
    return bundle.manifest


def _plan(data: Dataset, preset: Preset, target_yield: float, rng: np.random.Generator) -> tuple[Folds, Mask]:
    """The folds, and the dies that set the threshold: for the paper's score, only those that its networks never see."""
    needed = max(MIN_DIES, dies_needed(target_yield))
    if data.dies >= needed:
        cheap = max(data.dies, len(data.tests)) * len(data.tests) <= _MAX_RESULTS_FOR_TEN_FOLDS
        folds = split(data.wafers, 10 if cheap else 5, rng)
        calibrating = held_out_of(folds) if preset.as_published else np.ones(data.dies, np.bool_)
        if calibrating.sum() >= dies_needed(target_yield):
            return folds, calibrating
        needed = round(dies_needed(target_yield) / calibrating.mean()) + 1
    raise InputError(
        f"Calibrating a yield of {target_yield:g} needs at least {needed:,} tester-passed dies with results, and "
        f"there are {data.dies:,}. Give more wafers, or ask for a lower yield."
    )


@contextmanager
def _reproducibly(seed: int, preset: Preset) -> Iterator[None]:
    """Small networks train as fast on one thread, and then to the same numbers on any number of cores."""
    threads = torch.get_num_threads()
    torch.manual_seed(seed)
    torch.set_num_threads(threads if preset.as_published else 1)
    try:
        with threadpool_limits(1, "blas"):
            yield
    finally:
        torch.set_num_threads(threads)


@dataclass(frozen=True)
class Conformed(Sequence[Wafer]):
    """Whole wafers with the model's tests, one at a time."""

    wafers: Sequence[Wafer]
    tests: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.wafers)

    @overload
    def __getitem__(self, index: int) -> Wafer: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Wafer]: ...
    def __getitem__(self, index: int | slice) -> Wafer | Sequence[Wafer]:
        if isinstance(index, slice):
            return Conformed(self.wafers[index], self.tests)
        return conform(self.wafers[index], self.tests)
