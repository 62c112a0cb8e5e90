"""Recognizes contact and continuity tests, whose odd readings mostly come from the probe needles."""

import re
from itertools import takewhile

import numpy as np

from waferscreen_model.programs import compile_pattern
from waferscreen_model.quantiles import row_medians
from waferscreen_model.training.bookkeeping import words_of
from waferscreen_model.training.dataset import Dataset
from waferscreen_model.wafer import Mask

_NAMES = re.compile(r"\b(cont|conti|continuity|contact|kelvin|cres|opens? ?shorts?|opens)\b|^(os|o s|shorts?)\b")
_DIODE_VOLTS = (0.25, 1.0)
_MIN_PINS = 4


def contact_tests(data: Dataset, pattern: str | None) -> Mask:
    """Those that `pattern` matches. Without one, those known by name, and the diode drops with which a flow opens."""
    if pattern is not None:
        regex = compile_pattern(pattern, "--contact")
        return np.array([bool(regex.search(test)) for test in data.tests])
    found = np.array([bool(_NAMES.search(words_of(test))) for test in data.tests])
    found[: _opening_diodes(data)] = True
    return np.asarray(found & ~found.all())  # if that is all there is, there is nothing to count for more


def _opening_diodes(data: Dataset) -> int:
    """Continuity pulls a current out of each pin, which then reads a diode's drop below ground."""
    medians, (least, most) = row_medians(max(data.wafers, key=len).values.T), _DIODE_VOLTS
    volts = (data.units.get(test, "V").casefold() == "v" for test in data.tests)
    pins = len(
        list(takewhile(bool, (unit and least < -drop < most for unit, drop in zip(volts, medians, strict=True))))
    )
    return pins if _MIN_PINS <= pins <= len(data.tests) / 2 else 0
