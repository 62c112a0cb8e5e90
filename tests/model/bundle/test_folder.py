import json
import shutil

import numpy as np
import pytest

from waferscreen_model.bundle.arrays import pack
from waferscreen_model.bundle.folder import read_bundle, seal, write_bundle
from waferscreen_model.bundle.manifest import Manifest
from waferscreen_model.errors import BundleError, InputError
from waferscreen_model.scoring.model import Model


@pytest.fixture
def copy(bundle, tmp_path):
    return shutil.copytree(bundle, tmp_path / "model")


def test_torchscript_scores_like_onnx(bundle, fab):
    wafer = fab.lot("NEW", wafers=1, seed=2).wafers[0]
    onnx, torchscript = (Model.load(bundle, runtime).score(wafer).score for runtime in ("onnx", "torchscript"))
    np.testing.assert_allclose(torchscript, onnx, rtol=1e-4)


@pytest.mark.parametrize("name", ["dit.onnx", "encoder.pt", "statistics.npz"])
def test_a_cut_or_missing_file_is_refused(copy, name):
    (copy / name).write_bytes((copy / name).read_bytes()[:-1])
    with pytest.raises(BundleError, match=f"{name} does not match"):
        Model.load(copy)
    (copy / name).unlink()
    with pytest.raises(BundleError, match=f"{name} is missing"):
        Model.load(copy)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ({"target_yield": 0.99}, "changed after"),
        ({"format_version": 99}, "upgrade"),
        ({"checksums": {"../x": ""}}, "damaged"),
    ],
)
def test_an_edited_manifest_is_refused(copy, edit, message):
    (copy / "manifest.json").write_text(json.dumps(json.loads((copy / "manifest.json").read_text()) | edit))
    with pytest.raises(BundleError, match=message):
        Model.load(copy)


def test_arrays_that_point_outside_the_tests_are_refused(bundle, tmp_path):
    stored = read_bundle(bundle)
    arrays = stored.arrays()["statistics"]
    arrays["regression.partners"][0, 0] = 10**6
    write_bundle(seal(stored.manifest, {**stored.files, "statistics.npz": pack(arrays)}), tmp_path)
    with pytest.raises(BundleError, match="do not fit"):
        Model.load(tmp_path)


def test_a_model_replaces_a_model_but_never_other_files(bundle, copy):
    write_bundle(read_bundle(bundle), copy)
    (copy / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="not a model's"):
        write_bundle(read_bundle(bundle), copy)
    assert (copy / "notes.txt").read_text() == "mine"


def test_a_field_that_a_later_release_adds_does_not_reject_the_bundle(bundle, tmp_path):
    class Later(Manifest):
        comment: str = "new"

    stored = read_bundle(bundle)
    write_bundle(seal(Later(**dict(stored.manifest)), stored.files), tmp_path)
    assert Model.load(tmp_path).manifest.method == "size-and-residuals"
