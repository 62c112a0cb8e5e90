"""Model bundles: zipped in the file store, unpacked on local disk, and warm in memory."""

import shutil
import tempfile
import threading
import zipfile
import zlib
from contextlib import suppress
from pathlib import Path, PurePosixPath

from cachetools import LRUCache, cachedmethod

from waferscreen.readers.options import GIB
from waferscreen.store.files import Files
from waferscreen.store.products import StoredModel
from waferscreen_model.bundle.runtime import RuntimeName
from waferscreen_model.errors import BundleError, LimitError
from waferscreen_model.scoring.model import Model

MAX_BUNDLE_BYTES = GIB
MAX_BUNDLE_FILES = 100
_MAX_LOADED = 64


class Bundles:
    def __init__(self, files: Files, root: Path, runtime: RuntimeName) -> None:
        self._files, self._root, self.runtime = files, root, runtime
        self._loaded: LRUCache[str, Model] = LRUCache(_MAX_LOADED)
        self._changed = threading.Condition()

    @cachedmethod(lambda self: self._loaded, key=lambda _, stored: stored.sha256, condition=lambda self: self._changed)
    def load(self, stored: StoredModel) -> Model:
        """A model is loaded once however many ask for it, and does not hold up requests for the others."""
        try:
            return Model.load(self.folder(stored), runtime=self.runtime)
        except BundleError:
            # The unpacked copy is not flushed to disk, so a power cut can damage it. The zip is safe.
            shutil.rmtree(self._root / stored.sha256, ignore_errors=True)
            return Model.load(self.folder(stored), runtime=self.runtime)

    def keep(self, sha256: str, model: Model) -> None:
        with self._changed:
            self._loaded[sha256] = model

    def folder(self, stored: StoredModel) -> Path:
        folder = self._root / stored.sha256
        if not folder.is_dir():
            self._root.mkdir(parents=True, exist_ok=True)
            with self._files.fetch(stored.sha256) as archive, tempfile.TemporaryDirectory(dir=self._root) as scratch:
                unpacked = unpack(archive, Path(scratch, "bundle"))
                with suppress(OSError):  # Another process has just done the same.
                    unpacked.rename(folder)
        return folder


def pack(folder: Path, archive: Path) -> Path:
    """The same bundle always gives the same bytes."""
    if not (folder / "manifest.json").is_file():
        raise BundleError(f"{folder} is not a model folder: it has no manifest.json. `waferscreen train` writes one.")
    with zipfile.ZipFile(archive, "w") as target:
        for path in sorted(filter(Path.is_file, folder.iterdir())):
            target.writestr(zipfile.ZipInfo(path.name), path.read_bytes())
    return archive


def unpack(archive: Path, folder: Path) -> Path:
    """A bundle is flat, so only a member's last name counts and none can land outside `folder`."""
    folder.mkdir()
    try:
        with zipfile.ZipFile(archive) as source:
            members = [member for member in source.infolist() if not member.is_dir()]
            if len(members) > MAX_BUNDLE_FILES or sum(member.file_size for member in members) > MAX_BUNDLE_BYTES:
                raise LimitError(f"A bundle has at most {MAX_BUNDLE_FILES} files and {MAX_BUNDLE_BYTES:,} bytes.")
            for member in members:
                name = PurePosixPath(member.filename.replace("\\", "/")).name
                if not name.startswith(".") and 0 < len(name.encode()) < 200:
                    with source.open(member) as packed, (folder / name).open("wb") as plain:
                        shutil.copyfileobj(packed, plain)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError) as error:
        raise BundleError(f"The bundle is not a readable zip of a model folder: {error}") from None
    return folder
