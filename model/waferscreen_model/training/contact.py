"""Recognizes contact and continuity tests, whose odd readings mostly come from the probe needles."""

import re
from itertools import takewhile

import numpy as np

from waferscreen_model.bundle.manifest import ChoiceOfTests
from waferscreen_model.insertion import by_insertion
from waferscreen_model.programs import compile_pattern
from waferscreen_model.quantiles import row_medians
from waferscreen_model.training.bookkeeping import words_of
from waferscreen_model.training.dataset import Dataset
from waferscreen_model.wafer import Mask, Spec, Wafer

_NAMES = re.compile(r"\b(cont|conti|continuity|contact|kelvin|cres|opens? ?shorts?|opens)\b|^(os|o s|shorts?)\b")
_DIODE_VOLTS = (0.25, 1.0)
_MIN_PINS = 4


def contact_tests(data: Dataset, choice: ChoiceOfTests) -> Mask:
    insertions = by_insertion(max(data.wafers, key=len), choice.after)
    return np.concatenate([_in_flow(wafer, choice.contact) for _, wafer in insertions])


def _in_flow(wafer: Wafer, pattern: str | None) -> Mask:
    """Those that `pattern` matches. Without one, those known by name, and the diode drops with which a flow opens."""
    if pattern is not None:
        regex = compile_pattern(pattern, "--contact")
        return np.array([bool(regex.search(test)) for test in wafer.tests])
    found = np.array([bool(_NAMES.search(words_of(test))) for test in wafer.tests])
    found[: _opening_diodes(wafer)] = True
    return np.asarray(found & ~found.all())  # if that is all there is, there is nothing to count for more


def _opening_diodes(wafer: Wafer) -> int:
    """Continuity pulls a current out of each pin, which then reads a diode's drop below ground."""
    medians, (least, most) = row_medians(wafer.values.T), _DIODE_VOLTS
    volts = (wafer.specs.get(test, Spec()).unit.casefold() in ("v", "") for test in wafer.tests)
    pins = len(
        list(takewhile(bool, (unit and least < -drop < most for unit, drop in zip(volts, medians, strict=True))))
    )
    return pins if _MIN_PINS <= pins <= len(wafer.tests) / 2 else 0
