"""Uploads and bundles, byte for byte under their SHA-256. A file is durable when `put` returns."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Protocol

from waferscreen.errors import DamagedError


class Files(Protocol):
    def put(self, source: Path, sha256: str) -> None:
        """Keep `source`, which stays where it is and must not change afterwards."""

    def fetch(self, sha256: str) -> AbstractContextManager[Path]:
        """A local path to the content, checked against its name, for the length of the block."""

    def has(self, sha256: str) -> bool: ...

    def delete(self, sha256: str) -> None: ...


class DiskFiles:
    def __init__(self, root: Path) -> None:
        self.root = root

    def path(self, sha256: str) -> Path:
        return self.root / sha256[:2] / sha256

    def put(self, source: Path, sha256: str) -> None:
        target = self.path(sha256)
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self.root, prefix=".") as folder:
            staged = Path(folder, sha256)
            try:
                os.link(source, staged)
            except OSError:  # Another file system, or one without hard links.
                shutil.copyfile(source, staged)
            flush_to_disk(staged)
            staged.replace(target)
        if os.name == "posix":
            for directory in (target.parent, self.root, self.root.parent):
                flush_to_disk(directory)

    @contextmanager
    def fetch(self, sha256: str) -> Iterator[Path]:
        yield verified(self.path(sha256), sha256)

    def has(self, sha256: str) -> bool:
        return self.path(sha256).is_file()

    def delete(self, sha256: str) -> None:
        self.path(sha256).unlink(missing_ok=True)


def flush_to_disk(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def sha256_of(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def verified(path: Path, sha256: str) -> Path:
    if not path.is_file() or sha256_of(path) != sha256:
        raise DamagedError(f"The stored file {sha256} is missing or damaged; send it again, or restore a backup of it.")
    return path
