"""Further results of one test on one die, as a loop or a retry in the test program gives them."""

import re
from dataclasses import replace

import numpy as np

from waferscreen_model.bundle.manifest import Manifest
from waferscreen_model.quantiles import row_medians
from waferscreen_model.wafer import Wafer

_REPEAT = re.compile(r"(.+)#([1-9]\d{0,5})")


def with_worst_repeats(wafer: Wafer, manifest: Manifest) -> Wafer:
    """A repeat that the model did not learn replaces the last one that it did, where it is farther from the median."""
    if not (pairs := _unlearned(wafer.tests, manifest)):
        return wafer
    values = wafer.values.copy(order="F")
    for repeat, learned in pairs:
        median = row_medians(wafer.values.T[[learned]])[0]
        ours, theirs = values[:, learned], values[:, repeat]
        values[:, learned] = np.where(np.isnan(ours) | (np.abs(theirs - median) > np.abs(ours - median)), theirs, ours)
    return replace(wafer, values=values)


def _unlearned(tests: tuple[str, ...], manifest: Manifest) -> list[tuple[int, int]]:
    """The column of each such repeat, and the column that it may replace."""
    known, columns = set(manifest.tests), {name: column for column, name in enumerate(tests)}
    repeats = [found for name in tests if "#" in name and (found := _REPEAT.fullmatch(name))]
    last = {found[1]: found[0] for found in repeats if found[0] in known}
    pairs = ((found[0], last.get(found[1], found[1])) for found in repeats if found[0] not in known)
    unwanted = {
        found[0] for found in repeats if found[0] in manifest.left_out and not manifest.options.allows(found[0])
    }
    return [
        (columns[repeat], columns[learned])
        for repeat, learned in pairs
        if learned in known and learned in columns and repeat not in unwanted
    ]
