"""A wafer as bytes, without loss: one line of JSON, then its arrays as `.npy`."""

import math
from collections.abc import Mapping
from typing import Any, BinaryIO, Literal

import msgspec
import numpy as np

from waferscreen_model.wafer import DIE_COLUMNS, Setup, Spec, Wafer

_ARRAYS = ("values", *(name for name in DIE_COLUMNS if name != "part_id"))


class JsonSpec(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    """A test's unit and specification limits."""

    unit: str = ""
    low: float | None = None
    high: float | None = None


class _Header(msgspec.Struct):
    format: Literal[1]
    lot_key: str
    wf_key: str
    tests: tuple[str, ...]
    part_id: list[str]
    specs: dict[str, JsonSpec]
    setup: Setup


def specs_to_json(specs: Mapping[str, Spec]) -> dict[str, JsonSpec]:
    """NaN, for no limit, is encoded as null."""
    return {test: JsonSpec(spec.unit, float(spec.low), float(spec.high)) for test, spec in specs.items()}


def specs_from_json(specs: Mapping[str, JsonSpec]) -> dict[str, Spec]:
    return {
        test: Spec(spec.unit, *(math.nan if limit is None else limit for limit in (spec.low, spec.high)))
        for test, spec in specs.items()
    }


def dump(wafer: Wafer, stream: BinaryIO) -> None:
    specs = specs_to_json(wafer.specs)
    header = _Header(1, wafer.lot_key, wafer.wf_key, wafer.tests, wafer.part_id.tolist(), specs, wafer.setup)
    stream.write(msgspec.json.encode(header) + b"\n")
    for name in _ARRAYS:
        np.lib.format.write_array(stream, getattr(wafer, name), allow_pickle=False)


def load(stream: BinaryIO) -> Wafer:
    header = msgspec.json.decode(stream.readline(), type=_Header)
    arrays: dict[str, Any] = {name: np.lib.format.read_array(stream, allow_pickle=False) for name in _ARRAYS}
    return Wafer(
        header.lot_key,
        header.wf_key,
        header.tests,
        part_id=np.array(header.part_id, dtype=object),
        specs=specs_from_json(header.specs),
        setup=header.setup,
        **arrays,
    )
