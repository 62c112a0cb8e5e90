"""Files that other programs pick up: safely named, and never seen half written."""

import hashlib
import os
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

_SAFE = r"[A-Za-z0-9][A-Za-z0-9.-]{0,59}"


def file_stem(*keys: str) -> str:
    """`LOT_WAFER` where the keys are plain; otherwise as near as is safe, with a digest that keeps stems apart."""
    if all(re.fullmatch(_SAFE, key) for key in keys):
        return "_".join(keys)
    digest = hashlib.sha256(repr(keys).encode()).hexdigest()[:12]
    near = [re.sub(r"[^A-Za-z0-9]+", "-", key)[:60].strip("-") or "unnamed" for key in keys]
    return "_".join([*near, digest])


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A stream whose content becomes `path` in one step, once the block has ended without an error."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{secrets.token_hex(8)}.part")
    try:
        with draft.open("xb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
