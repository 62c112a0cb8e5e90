import io
import shutil
import zipfile

import numpy as np

from tests.service.floor import die_path, first

MODELS = "/v1/products/demo/models"


def zipped(folder, prefix="model/"):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as archive:
        for path in folder.iterdir():
            archive.writestr(prefix + path.name, path.read_bytes())
    return stream.getvalue()


def test_every_replica_sees_a_swap_and_a_rollback(floor, make_floor, database_url, second_bundle, wafers):
    with make_floor(database_url=database_url) as replica:
        old = replica.submit(wafers[0])
        new = floor.post(MODELS, 201, content=zipped(second_bundle))
        assert not new["active"]

        floor.post(f"{MODELS}/{new['version']}/activate")
        reply = replica.submit(wafers[0].take(np.arange(3)), wafers[1])
        assert [wafer["model_version"] for wafer in reply["wafers"]] == [old["model_version"], new["version"]]
        assert replica.get(f"{die_path(first(old, 'screen'))}/explanation")["model_version"] == old["model_version"]

        floor.post("/v1/products/demo/rollback")
        assert replica.submit(wafers[2])["model_version"] == old["model_version"]
    floor.post("/v1/products/demo/rollback", 409)
    history = floor.get("/v1/products/demo/activations")["items"]
    assert [(one["rollback"], one["created_by"]) for one in history] == [
        (True, "setting:admin"),
        (False, "setting:admin"),
        (False, "tests"),
    ]


def test_a_damaged_or_misplaced_bundle_is_refused(embedded, second_bundle, tmp_path):
    damaged = shutil.copytree(second_bundle, tmp_path / "damaged")
    network = next(damaged.glob("*.onnx"))
    network.write_bytes(network.read_bytes()[:-1])

    assert network.name in embedded.post(MODELS, 422, content=zipped(damaged))["detail"]
    assert "zip" in embedded.post(MODELS, 422, content=zipped(second_bundle)[:-50])["detail"]
    assert "demo" in embedded.post("/v1/products/cold/models", 422, content=zipped(second_bundle))["detail"]
    assert len(embedded.get(MODELS)["items"]) == 1


def test_a_zip_cannot_write_outside_its_folder(embedded, second_bundle, tmp_path):
    embedded.post(MODELS, 201, content=zipped(second_bundle, prefix="../../../../"))
    assert not list(tmp_path.rglob("manifest.json"))


def test_a_damaged_unpacked_copy_is_replaced_from_the_store(make_floor, second_bundle, wafers):
    with make_floor() as floor:
        version = floor.post(MODELS, 201, content=zipped(second_bundle))["version"]
        report = floor.call("GET", f"{MODELS}/{version}/report", 200)
        assert "sandbox" in report.headers["Content-Security-Policy"]
    next((floor.service.settings.data_dir / "models").glob("*/manifest.json")).write_text("")
    with make_floor() as restarted:
        restarted.post(f"{MODELS}/{version}/activate")
        assert restarted.submit(wafers[0])["model_version"] == version


def test_an_advisory_product_records_decisions_and_issues_no_map(embedded, wafers):
    version = embedded.get("/v1/products")["items"][0]["model_version"]
    embedded.post(f"{MODELS}/{version}/activate", params={"advisory_only": True})
    [wafer] = embedded.submit(wafers[0])["wafers"]
    assert wafer["screened"]
    assert embedded.get("/v1/products")["items"][0]["advisory_only"]
    assert "advisory" in embedded.call("GET", f"/v1/wafers/{wafer['id']}/maps/sinf", 409).text
