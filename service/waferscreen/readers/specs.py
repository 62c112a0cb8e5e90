"""Tests' units and limits, in the form that JSON lots and a die table's metadata give them."""

import math
from collections.abc import Mapping

import msgspec

from waferscreen_model.wafer import Spec


class JsonSpec(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    """A test's unit and specification limits."""

    unit: str = ""
    low: float | None = None
    high: float | None = None


def specs_to_json(specs: Mapping[str, Spec]) -> dict[str, JsonSpec]:
    """NaN, for no limit, is encoded as null."""
    return {test: JsonSpec(spec.unit, float(spec.low), float(spec.high)) for test, spec in specs.items()}


def specs_from_json(specs: Mapping[str, JsonSpec]) -> dict[str, Spec]:
    return {
        test: Spec(spec.unit, *(math.nan if limit is None else limit for limit in (spec.low, spec.high)))
        for test, spec in specs.items()
    }
