RECIPE = "/v1/products/demo/recipe"


def test_a_partial_update_changes_only_what_it_names(floor):
    before = floor.set_recipe(binding=["gdbn"], target_yield=0.9, aliases={"a": "b"}, limits={"nnr_sigmas": 9})

    changes = {"target_yield": None, "aliases": {"a": None, "c": "d"}, "limits": {"pat_sigmas": 8}}
    after = floor.call("PATCH", RECIPE, 200, json=changes).json()

    limits = before["recipe"]["limits"] | {"pat_sigmas": 8}
    assert after["recipe"] == before["recipe"] | {"target_yield": None, "aliases": {"c": "d"}, "limits": limits}
    for changes, words in (
        ({"limits": {"pat_sigmas": 0}}, "`limits.pat_sigmas` must be above 0"),
        ({"bindings": None}, "`bindings` is not known"),
        ({"target_yield": 0.999999}, "calibration dies"),
        ({"test_rules": [{"tests": "no such*"}]}, "no test like"),
    ):
        assert words in floor.call("PATCH", RECIPE, 422, json=changes).json()["detail"]
    floor.call("PATCH", RECIPE, 403, json={}, headers=floor.key("reader", "read"))
    assert floor.get(RECIPE) == after


def test_the_api_pages_examples_change_no_setting(embedded):
    before = embedded.set_recipe(binding=["gdbn"])
    routes = embedded.get("/openapi.json")["paths"]["/v1/products/{product}/recipe"]
    for method, status in (("put", 422), ("patch", 200)):
        [example] = routes[method]["requestBody"]["content"]["application/json"]["examples"].values()
        embedded.call(method, RECIPE, status, json=example["value"])
    assert embedded.get(RECIPE) == before
