"""A model on disk: a flat folder with a manifest, graphs and arrays, all under checksums."""

import hashlib
import json
import shutil
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from waferscreen_model.bundle.arrays import Arrays, unpack
from waferscreen_model.bundle.manifest import FORMAT_VERSION, Manifest
from waferscreen_model.bundle.upgrades import upgrade_arrays, upgrade_manifest
from waferscreen_model.errors import BundleError, InputError

MANIFEST = "manifest.json"
REPORT = "report.html"


@dataclass(frozen=True, eq=False)
class Bundle:
    """The files are as stored. The manifest and `arrays` are in today's format, whichever format that was."""

    manifest: Manifest
    files: Mapping[str, bytes]
    stored_manifest: bytes

    def arrays(self) -> Mapping[str, Arrays]:
        """By the stem of their file."""
        stored = {name.removesuffix(".npz"): unpack(data) for name, data in self.files.items() if name.endswith(".npz")}
        return upgrade_arrays(stored, self.manifest.format_version)


def seal(manifest: Manifest, files: Mapping[str, bytes]) -> Bundle:
    """Fill in the manifest's checksums and version. The arrays among `files` are in today's format."""
    checksums = {name: _sha256(files[name]) for name in sorted(files)}
    sealed = manifest.model_copy(update={"checksums": checksums, "format_version": FORMAT_VERSION})
    sealed = sealed.model_copy(update={"version": _version(sealed)})
    return Bundle(sealed, files, sealed.model_dump_json(indent=1).encode())


def check_destination(folder: Path) -> None:
    """Only an empty folder or an earlier bundle is replaced, so nothing else is ever lost."""
    names = {path.name for path in folder.iterdir()} if folder.exists() else set()
    if names and (MANIFEST not in names or names - {MANIFEST, *_read_manifest(folder).checksums}):
        raise InputError(f"{folder} holds files that are not a model's; give an empty or new folder.")


def write_bundle(bundle: Bundle, folder: Path) -> None:
    """The manifest goes in last, so a folder that was cut short never loads as a model."""
    check_destination(folder)
    folder.mkdir(parents=True, exist_ok=True)
    earlier = {path.name for path in folder.iterdir()}
    files = {**bundle.files, MANIFEST: bundle.stored_manifest}
    staging = Path(tempfile.mkdtemp(dir=folder, prefix=".partial-"))
    try:
        for name, content in files.items():
            (staging / name).write_bytes(content)
        for name in files:
            (staging / name).replace(folder / name)
    finally:
        shutil.rmtree(staging)
    for name in earlier - files.keys():
        (folder / name).unlink()


def read_bundle(folder: Path) -> Bundle:
    manifest, files = _read_manifest(folder), {}
    for name, checksum in manifest.checksums.items():
        if not (folder / name).is_file():
            raise BundleError(f"The model is damaged: {name} is missing.")
        files[name] = (folder / name).read_bytes()
        if _sha256(files[name]) != checksum:
            raise BundleError(f"The model is damaged: {name} does not match its checksum.")
    return Bundle(manifest, files, (folder / MANIFEST).read_bytes())


def _read_manifest(folder: Path) -> Manifest:
    if not (folder / MANIFEST).is_file():
        raise BundleError(f"{folder} is not a model: it has no {MANIFEST}. `waferscreen train` makes one.")
    try:
        stored = json.loads((folder / MANIFEST).read_bytes())
        if (found := stored["format_version"]) > FORMAT_VERSION:
            raise BundleError(f"The model has format {found}, and this release reads up to {FORMAT_VERSION}: upgrade.")
        manifest = Manifest.model_validate(upgrade_manifest(stored))
    except ValidationError as error:
        first = error.errors()[0]
        raise BundleError(f"The model's {MANIFEST} is damaged at {first['loc']}: {first['msg']}.") from error
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise BundleError(f"The model's {MANIFEST} is damaged: {error}.") from error
    if manifest.version != _digest(stored):
        raise BundleError(f"The model's {MANIFEST} was changed after training: it does not match its version.")
    return manifest


def _version(manifest: Manifest) -> str:
    return _digest(manifest.model_dump(mode="json"))


def _digest(stored: Mapping[str, Any]) -> str:
    """Of the manifest as stored, so that a field which a later release adds does not change old versions."""
    # The report holds the time, and TorchScript files a serial number; their ONNX twins stand for them.
    files = {name: sha for name, sha in stored["checksums"].items() if name.endswith((".onnx", ".npz"))}
    deciding = {**stored, "checksums": files, "created_at": None, "version": None}
    return _sha256(json.dumps(deciding, sort_keys=True).encode())[:16]


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
