"""Real tester files, from training to the store."""

import numpy as np
import pytest

from tests.quick import train_quickly
from tests.service.floor import as_file, verdicts
from waferscreen.products.models import activate, upload_model
from waferscreen.readers.reading import read


@pytest.fixture(scope="module")
def real_bundles(sample_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("real")
    for product, name in (("d10", "d10_wafer"), ("a530", "a530_wafer2")):
        train_quickly(read(sample_data.glob(f"stdf/{name}.*")), folder / product, product)
    return folder


def serve(floor, admin, folder):
    model = upload_model(floor.service, admin, folder)
    activate(floor.service, admin, model.product, model.version)
    return f"/v1/products/{model.product}"


def test_a_production_wafer_is_screened_and_comes_back_from_the_store(floor, admin, real_bundles, sample_data):
    path = sample_data / "stdf/d10_wafer.stdf.gz"
    lots = serve(floor, admin, real_bundles / "d10") + "/lots"

    dies = floor.post(lots, 201, content=path.read_bytes())["dies"]

    assert (len(dies), sum(die["decision"] == "fail" for die in dies)) == (4056, 163)
    screened = verdicts(die for die in dies if die["decision"] == "screen")
    assert verdicts(floor.all_pages("/v1/dies", limit=100, decision="screen")) == screened != {}
    for suffix in (".parquet", ".csv"):
        again = floor.post(lots, 201, content=as_file(read([path]), suffix))["dies"]
        assert verdicts(again) == verdicts(dies)
        assert not any(die["screened_before"] for die in again)


def test_a_sampled_wafer_is_held_until_the_recipe_declares_it(floor, admin, real_bundles, sample_data):
    [path] = sample_data.glob("stdf/a530_wafer3.*")
    [wafer], product = read([path]), serve(floor, admin, real_bundles / "a530")

    reply = floor.post(f"{product}/lots", 201, content=path.read_bytes())

    decisions, measured = np.array([die["decision"] for die in reply["dies"]]), ~np.isnan(wafer.values).all(axis=1)
    assert len(decisions) == 1456
    assert set(decisions[wafer.passed & measured]) <= {"pass", "screen"}
    assert set(decisions[wafer.passed & ~measured]) == {"unscored"}
    [held] = reply["wafers"]
    assert (held["status"], held["holds"][0]["cause"]) == ("hold", "unscored")
    floor.call("PUT", f"{product}/recipe", 200, json={"sampled_testing": "good"})
    assert floor.post(f"/v1/wafers/{held['id']}/rescore")["holds"] == []
