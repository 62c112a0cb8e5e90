from waferscreen.products.models import upload_model


def screened(floor):
    return {(die["wafer_id"], die["die_row"]) for die in floor.all_pages("/v1/dies", decision="screen")}


def test_a_comparison_foretells_what_each_model_screens_under_the_current_recipe(
    embedded, admin, wafers, second_bundle
):
    embedded.submit(*wafers)
    version = upload_model(embedded.service, admin, second_bundle).version
    embedded.set_recipe(target_yield=0.7)

    found = embedded.get(f"/v1/products/demo/models/{version}/comparison")

    embedded.post("/v1/lots/1/rescore")
    active = screened(embedded)
    embedded.post(f"/v1/products/demo/models/{version}/activate")
    embedded.post("/v1/lots/1/rescore")
    candidate = screened(embedded)
    assert active != candidate
    for name, own, other in (("active", active, candidate), ("candidate", candidate, active)):
        assert (found[name]["counts"]["dies screened"], found[name]["screens_alone"]) == (len(own), len(own - other))
    embedded.post("/v1/products/demo/rollback", 409, params={"active": found["active"]["model_version"]})
