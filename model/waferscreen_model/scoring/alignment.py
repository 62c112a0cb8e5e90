"""Matches a wafer's tests to the model's, and notices what a revised test program changed."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from waferscreen_model.bundle.manifest import Manifest
from waferscreen_model.compiled import vector_kernel
from waferscreen_model.errors import InputError
from waferscreen_model.quantiles import row_quantiles
from waferscreen_model.scoring.repeats import with_worst_repeats
from waferscreen_model.scoring.results import Approvals, ProgramChanges
from waferscreen_model.spec_limits import widened_tests
from waferscreen_model.units import conversion
from waferscreen_model.wafer import Floats, Ints, Mask, Setup, Spec, Wafer

_MAX_DROPPED_SHARE = 0.2
_MIN_UNIT_RESULTS = 8
_MAGNITUDE_DIES = 4000


@dataclass(frozen=True, eq=False)
class Aligned:
    wafer: Wafer
    """With exactly the model's tests, order and units."""
    changes: ProgramChanges
    excused: Mask
    """The tests that the file does not have at all, which holds the wafer, and those approved as dropped."""


def usual_magnitude(wafers: Sequence[Wafer]) -> Floats:
    """Each test's median absolute value; NaN for a test that a wafer may show a hundred times larger or smaller."""
    stride = max(1, sum(map(len, wafers)) // _MAGNITUDE_DIES)
    sizes = np.abs(np.hstack([wafer.values.T[:, ::stride] for wafer in wafers]))
    low, middle, high = row_quantiles(sizes, 0.1, 0.5, 0.9)
    return np.where((low > 0) & (high / 30 < low), middle, np.nan).astype(np.float32)


def align(wafer: Wafer, manifest: Manifest, core: Mask, magnitude: Floats, approvals: Approvals) -> Aligned:
    """`magnitude` is from `usual_magnitude`."""
    columns, renamed = _match(wafer.tests, manifest, approvals.aliases)
    aligned = with_worst_repeats(wafer, manifest).with_tests(manifest.tests, columns)
    present, far_off = _census(aligned.values.T, magnitude)
    own, absent = len(manifest.own_tests), core & (present == 0)
    # With no die to score, the earlier insertion may not have arrived. Its faults are no reason to refuse this one.
    absent[own:] &= (wafer.passed & ~wafer.aborted).any()
    dropped, lacking = ([manifest.tests[test] for test in np.flatnonzero(absent[:end])] for end in (None, own))
    unused, left_out = np.setdiff1d(np.arange(len(wafer.tests)), columns), set(map(plain_name, manifest.left_out))
    added = tuple(wafer.tests[column] for column in unused if plain_name(wafer.tests[column]) not in left_out)
    # Failing dies stop at their first failing test, so only passing ones show what the program has.
    informative = present.any() and wafer.passed.any()
    if (informative and len(lacking) > max(1, _MAX_DROPPED_SHARE * core[:own].sum())) or (
        added and max(columns[:own]) < 0
    ):
        raise InputError(
            f"{wafer.name} lacks {len(lacking):,} of the model's {own:,} tests ({_some(lacking)})"
            + (f" and has {len(added):,} others ({_some(added)})" if added else "")
            + f"; check that it comes from the test program of {manifest.product}."
        )
    rescaled = _declared_factors(aligned, manifest.units)
    for test in np.flatnonzero((present >= _MIN_UNIT_RESULTS) & (far_off >= 0.9 * present)):
        name = manifest.tests[test]
        if not (name in manifest.units and aligned.specs.get(name, Spec()).unit):
            rescaled |= _apparent_factor(name, aligned.values[:, test], float(magnitude[test]))
    aligned = _rescale(aligned, rescaled, manifest.units)
    widened, program = widened_tests(aligned, manifest.limits), _new_program(wafer.setup, manifest.setup)
    changes = ProgramChanges(added, tuple(dropped) if informative else (), renamed, rescaled, widened, program)
    approved = set(approvals.dropped)
    excused = np.array([column < 0 or name in approved for name, column in zip(manifest.tests, columns, strict=True)])
    return Aligned(aligned, changes, excused)


def plain_name(name: str) -> str:
    """A name without the letter case and spacing that people and spreadsheets change."""
    return " ".join(name.split()).casefold()


def _new_program(found: Setup, usual: Setup) -> str:
    pairs = ((found.program, usual.program), (found.revision, usual.revision))
    differs = any(new and old and plain_name(new) != plain_name(old) for new, old in pairs)
    return f"{found.program} {found.revision}".strip() if differs else ""


def _match(tests: Sequence[str], manifest: Manifest, aliases: Mapping[str, str]) -> tuple[list[int], dict[str, str]]:
    """The wafer's column for each of the model's tests (-1 for none), and the matches that only a number made."""
    if tuple(tests) == manifest.tests and not aliases:
        return list(range(len(tests))), {}
    own = set(tests)
    names = [name if aliases.get(name) in own else aliases.get(name, name) for name in tests]
    wanted, found = [*manifest.tests, *manifest.left_out], dict[str, int]()
    for key in (str, plain_name, _test_number):
        before = set(found)
        taken = set(found.values())
        offered = _unique(((names[column], column) for column in range(len(names)) if column not in taken), key)
        for shared, index in _unique(((name, i) for i, name in enumerate(wanted) if name not in found), key).items():
            if shared in offered:
                found[wanted[index]] = offered[shared]
    renamed = {tests[found[name]]: name for name in manifest.tests if name in found and name not in before}
    return [found.get(name, -1) for name in manifest.tests], renamed


def _unique(named: Iterable[tuple[str, int]], key: Callable[[str], str]) -> dict[str, int]:
    indices = defaultdict(list)
    for name, index in named:
        indices[key(name)].append(index)
    return {shared: found[0] for shared, found in indices.items() if shared and len(found) == 1}


def _test_number(name: str) -> str:
    number, colon, _ = name.partition(":")
    return number if colon and number.isdigit() else ""


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:3]) + (", ..." if len(names) > 3 else "")


def _declared_factors(wafer: Wafer, units: Mapping[str, str]) -> dict[str, float]:
    """A unit that changed by other than a prefix gets the factor 1: reported, but not converted."""
    changed = ((name, spec.unit) for name, spec in wafer.specs.items() if spec.unit != units.get(name, spec.unit))
    factors = {name: conversion(unit, units[name]) for name, unit in changed if unit}
    return {name: factor or 1.0 for name, factor in factors.items() if factor != 1}


def _apparent_factor(name: str, values: Floats, magnitude: float) -> dict[str, float]:
    size = float(np.nanmedian(np.abs(values)))
    thousands = np.log10(magnitude / size) / 3 if 0 < size < np.inf else 0
    return {name: 1000.0 ** round(thousands)} if round(thousands) and abs(thousands - round(thousands)) < 0.15 else {}


def _rescale(wafer: Wafer, factors: Mapping[str, float], units: Mapping[str, str]) -> Wafer:
    if not factors:
        return wafer
    values, specs = wafer.values.copy(order="F"), dict(wafer.specs)
    for column, name in enumerate(wafer.tests):
        if factor := factors.get(name):
            values[:, column] = np.clip(values[:, column].astype(np.float64) * factor, -3e38, 3e38)
            spec = specs.get(name, Spec())
            specs[name] = Spec(units.get(name, ""), spec.low * factor, spec.high * factor)
    return replace(wafer, values=values, specs=specs)


@vector_kernel
def _census(results: Floats, magnitude: Floats) -> tuple[Ints, Ints]:
    """By test: how many results there are, and how many are a hundred times off their usual size."""
    present, far_off = np.zeros(len(results), np.int32), np.zeros(len(results), np.int32)
    for test in range(len(results)):
        row, low, high = results[test], magnitude[test] / np.float32(100), magnitude[test] * np.float32(100)
        some, far = np.int32(0), np.int32(0)
        for die in range(len(row)):
            some += row[die] == row[die]
            far += (abs(row[die]) < low) | (abs(row[die]) > high)
        present[test], far_off[test] = some, far
    return present, far_off
