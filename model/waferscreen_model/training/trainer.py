"""Training from end to end: wafers in, a checked bundle out."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import torch

from waferscreen_model.bundle.arrays import flatten, pack
from waferscreen_model.bundle.contents import detector_arrays
from waferscreen_model.bundle.folder import REPORT, check_destination, seal, write_bundle
from waferscreen_model.bundle.manifest import ChoiceOfTests, GrossSummary, Manifest, Method, check_product_name
from waferscreen_model.confirmed import DieId
from waferscreen_model.detector.calibration import check_yield, dies_needed
from waferscreen_model.detector.pooling import Groups
from waferscreen_model.detector.resemblance import EXTRA_SHARE
from waferscreen_model.errors import InputError
from waferscreen_model.insertion import by_insertion, earlier_name
from waferscreen_model.lazy import LazyWafers
from waferscreen_model.parallel import one_blas_thread
from waferscreen_model.programs import family_names, program_names
from waferscreen_model.rules.baseline import fit_baseline
from waferscreen_model.scoring.alignment import usual_magnitude
from waferscreen_model.spec_limits import widest_limits
from waferscreen_model.training.dataset import Dataset, conform
from waferscreen_model.training.default import fit_default, prepare_default
from waferscreen_model.training.fit import Fit
from waferscreen_model.training.interval import summarize
from waferscreen_model.training.known_failures.learning import FailureModel, learn, observe_failures
from waferscreen_model.training.optimizer import Hardware
from waferscreen_model.training.paper import fit_paper, prepare_paper
from waferscreen_model.training.presets import PRESETS, Preset
from waferscreen_model.training.report import training_report
from waferscreen_model.training.sampling import Folds, draw_sample, split
from waferscreen_model.training.warnings import check_variation, training_warnings
from waferscreen_model.wafer import Wafer

MIN_DIES = 60

_MAX_RESULTS_FOR_TEN_FOLDS = 4_000_000
_GROSS_TESTS_KEPT = 20


@dataclass(frozen=True)
class TrainingOptions:
    product: str
    preset: str | Preset = "default"
    target_yield: float = 0.95
    seed: int = 42
    tests: ChoiceOfTests = field(default_factory=ChoiceOfTests)
    device: str = "auto"
    progress: bool = False
    failures: tuple[DieId, ...] = ()
    """Confirmed bad dies among the wafers'."""


@dataclass(frozen=True)
class _Variant:
    method: Method
    prepare: Callable[[Sequence[Wafer], ChoiceOfTests], Dataset]
    fit: Callable[[Dataset, Groups, Folds, Preset, Hardware], Fit]
    calibrates_on_all: bool
    learns_failures: bool
    threads: int | None
    """Small networks train as fast on one thread, and then to the same numbers on any number of cores."""


_VARIANTS = {
    "default": _Variant("size-and-residuals", prepare_default, fit_default, True, True, threads=1),
    "paper": _Variant("paper", prepare_paper, fit_paper, False, False, threads=None),
}


def train(wafers: Sequence[Wafer], out: Path, options: TrainingOptions) -> Manifest:
    """`wafers` may load lazily: each is visited two or three times, and only a sample of bounded size is kept."""
    preset = PRESETS[options.preset] if isinstance(options.preset, str) else options.preset
    variant, target_yield = _VARIANTS[preset.name], options.target_yield
    hardware, rng = Hardware.choose(options.device, options.progress), np.random.default_rng(options.seed)
    check_product_name(options.product)
    if options.product in options.tests.after:
        raise InputError(f"{options.product} cannot come after itself; each insertion is a product of its own.")
    check_yield(target_yield)
    check_destination(out)
    if options.failures and not variant.learns_failures:
        raise InputError("The paper's recipe has no use for confirmed failures; use the default preset.")
    sample = draw_sample(wafers, rng, options.failures)
    data = variant.prepare(sample.wafers, options.tests)
    sample.wafers.clear()
    folds = _plan(data, variant, target_yield, rng)
    programs, families = _names(data.wafers[0], options.tests)
    groups = Groups.of(programs, data.contact, own_tests=int((data.origins.insertion == 0).sum()), families=families)
    check_variation(data)
    if hardware.progress:
        print(f"Learning {len(data.tests):,} tests from {data.dies:,} dies on {hardware.device}", file=sys.stderr)
    with _reproducibly(options.seed, variant.threads):
        fit = variant.fit(data, groups, folds, preset, hardware)
        whole = LazyWafers(range(len(wafers)), lambda index: conform(wafers[index], data.tests))
        learned = FailureModel(fit.detector)
        if options.failures:
            observed = observe_failures(fit.detector, data.coverage, whole, options.failures)
            learned = learn(observed, fit, target_yield, rng)
        own = LazyWafers(range(len(whole)), lambda index: dict(by_insertion(whole[index], options.tests.after))[""])
        arrays = detector_arrays(learned.detector) | {"baseline": flatten(fit_baseline(own))}
    for_alignment = flatten(data.coverage, "coverage.") | {"magnitude": usual_magnitude(data.wafers)}
    arrays["statistics"] = {**arrays["statistics"], **for_alignment}
    files = fit.files | learned.files | {f"{stem}.npz": pack(part) for stem, part in arrays.items()}
    gross = GrossSummary(
        dies=fit.gross_dies,
        share=fit.gross_dies / (fit.gross_dies + len(fit.scores)),
        tests=dict(data.gross_tests.most_common(_GROSS_TESTS_KEPT)),
    )
    lots, lot_of_wafer = np.unique([wafer.lot_key for wafer in data.wafers], return_inverse=True)
    lot_of_die, extra = lot_of_wafer[data.wafer_of_die[fit.calibrating]], EXTRA_SHARE * bool(learned.files)
    calibration = fit.detector.calibration
    manifest = Manifest(
        product=options.product,
        created_at=datetime.now(UTC),
        preset=preset.name,
        method=variant.method,
        seed=options.seed,
        options=options.tests,
        target_yield=target_yield,
        tests=data.tests,
        programs=programs,
        families=families,
        units=data.units,
        limits=widest_limits(data.wafers),
        left_out=data.left_out,
        has_verdicts=sample.has_verdicts,
        setup=data.setup,
        outline=sample.outline,
        training_dies=data.dies,
        training_wafers=len(data.wafers),
        training_lots=tuple(lots.tolist()),
        contact_tests=tuple(test for test, contact in zip(data.tests, data.contact, strict=True) if contact),
        gross=gross,
        warnings=tuple(training_warnings(data, gross, target_yield)),
        weights=dict(fit.detector.combiner.weights),
        batch_dies=preset.scoring_batch_dies,
        calibration=summarize(calibration, fit.scores, lot_of_die, folds.held_out, target_yield, gross.share, extra),
        failures=learned.summary,
    )
    files[REPORT] = training_report(seal(manifest, files).manifest, sample, data, fit, learned.figures)
    bundle = seal(manifest, files)
    write_bundle(bundle, out)
    return bundle.manifest


def _names(wafer: Wafer, choice: ChoiceOfTests) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Each test's group, which is of one insertion, and its family, which spans them."""
    flows = {product: part.tests for product, part in by_insertion(wafer, choice.after)}
    groups = (
        earlier_name(product, name)
        for product in flows
        for name in program_names(flows[product], choice.programs, by_series=bool(choice.after))
    )
    families = (name for tests in flows.values() for name in family_names(tests) if choice.after)
    return tuple(groups), tuple(families)


def _plan(data: Dataset, variant: _Variant, target_yield: float, rng: np.random.Generator) -> Folds:
    """The folds, if they leave dies enough to set the threshold."""
    needed = max(MIN_DIES, dies_needed(target_yield))
    if data.dies >= MIN_DIES and data.dies + data.gross_dies >= needed:
        cheap = max(data.dies, len(data.tests)) * len(data.tests) <= _MAX_RESULTS_FOR_TEN_FOLDS
        folds = split(data.wafers, 10 if cheap else 5, rng)
        if variant.calibrates_on_all or folds.held_out_fifth.sum() >= dies_needed(target_yield):
            return folds
        needed = round(dies_needed(target_yield) / folds.held_out_fifth.mean()) + 1
    raise InputError(
        f"Calibrating a yield of {target_yield:g} needs at least {needed:,} tester-passed dies with results, and "
        f"there are {data.dies:,}. Give more wafers, or ask for a lower yield."
    )


@contextmanager
def _reproducibly(seed: int, threads: int | None) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(threads or before)
    try:
        with one_blas_thread, torch.random.fork_rng(range(torch.cuda.device_count())):
            torch.manual_seed(seed)
            yield
    finally:
        torch.set_num_threads(before)
