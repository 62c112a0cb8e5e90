"""Stores records of arrays by dotted name, without pickle."""

import io
from collections.abc import Mapping
from typing import Any, TypeVar, get_type_hints

import numpy as np
from numpy.typing import NDArray

Arrays = Mapping[str, NDArray[Any]]
_Record = TypeVar("_Record")


def pack(arrays: Arrays) -> bytes:
    stream = io.BytesIO()
    np.savez(stream, allow_pickle=False, **arrays)
    return stream.getvalue()


def unpack(content: bytes) -> Arrays:
    with np.load(io.BytesIO(content), allow_pickle=False) as archive:
        return dict(archive)


def flatten(record: Any, prefix: str = "") -> dict[str, NDArray[Any]]:
    """The arrays of a dataclass or named tuple whose fields are arrays or such records."""
    if isinstance(record, np.ndarray):
        return {prefix.rstrip("."): record}
    parts = (flatten(getattr(record, name), f"{prefix}{name}.") for name in get_type_hints(type(record)))
    return {name: array for part in parts for name, array in part.items()}


def unflatten(kind: type[_Record], arrays: Arrays, prefix: str = "") -> _Record:
    def part(name: str, inner: Any) -> Any:
        return unflatten(inner, arrays, f"{prefix}{name}.") if isinstance(inner, type) else arrays[prefix + name]

    return kind(*(part(name, inner) for name, inner in get_type_hints(kind).items()))
