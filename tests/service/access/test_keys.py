from tests.service.floor import LOTS, as_file


def test_each_role_may_do_only_its_own_work(embedded, wafers):
    body, wafer = as_file(wafers[:1]), f"/v1/wafers/{embedded.submit(wafers[0])['wafers'][0]['id']}"
    requests = {
        "submit": ("POST", LOTS, {"content": body}),
        "map": ("GET", f"{wafer}/maps/sinf", {}),
        "feed": ("GET", "/v1/changes", {}),
        "query": ("GET", "/v1/dies", {}),
        "rescore": ("POST", f"{wafer}/rescore", {}),
        "recipe": ("PUT", "/v1/products/demo/recipe", {"json": {}}),
        "upload": ("POST", "/v1/products/demo/models", {"content": b"x"}),
        "rollback": ("POST", "/v1/products/demo/rollback", {}),
        "keys": ("GET", "/v1/keys", {}),
    }
    for role, expected in {
        "submit": {"submit", "map", "feed"},
        "read": {"map", "feed", "query"},
        "engineer": {"submit", "map", "feed", "query", "rescore", "recipe"},
        "admin": set(requests),
    }.items():
        headers = embedded.key(role, role)
        statuses = {
            name: embedded.client.request(method, path, headers=headers, **options).status_code
            for name, (method, path, options) in requests.items()
        }
        assert {name for name, status in statuses.items() if status != 403} == expected


def test_a_key_for_another_product_sees_and_changes_nothing(floor, wafers):
    reply = floor.submit(wafers[0])
    wafer, headers = reply["wafers"][0], floor.key("cold", "admin", ["cold"])

    for path in ("dies", "dies?decision=screen", "lots", "wafers", "changes", "products", "audit"):
        assert floor.call("GET", f"/v1/{path}", 200, headers=headers).json()["items"] == []
    for path in (
        f"submissions/{reply['id']}",
        f"lots/{wafer['lot_id']}",
        f"wafers/{wafer['id']}/maps/csv",
        f"wafers/{wafer['id']}/dies/0",
    ):
        floor.call("GET", f"/v1/{path}", 404, headers=headers)
    floor.post(LOTS, 403, content=as_file(wafers[:1]), headers=headers)
    floor.post("/v1/keys", 403, json={"name": "wider", "role": "admin"}, headers=headers)


def test_a_key_is_stored_hashed_and_stops_when_revoked(floor):
    headers = floor.key("probe 7", "read")
    floor.call("GET", "/v1/dies", 200, headers=headers)
    with floor.service.database.reading() as connection:
        stored = [connection.exec_driver_sql(f"SELECT * FROM {table}").all() for table in ("keys", "audit_log")]
    assert headers["Authorization"].split()[1] not in repr(stored)

    floor.call("DELETE", "/v1/keys/probe 7", 200)

    floor.call("GET", "/v1/dies", 401, headers=headers)
    floor.post("/v1/keys", 409, json={"name": "probe 7", "role": "read"})


def test_the_audit_log_has_each_change_with_its_author_and_request(floor, wafers):
    headers = floor.key("line", "submit") | {"X-Request-ID": "probe-42"}
    [wafer] = floor.post(LOTS, 201, content=as_file(wafers[:1]), headers=headers)["wafers"]
    floor.dispose(f"/v1/wafers/{wafer['id']}", "scrap")

    entries = floor.all_pages("/v1/audit", limit=2)

    actions = ["wafer.scrap", "lot.submit", "key.create", "model.activate", "model.upload", "recipe.set"]
    assert [entry["action"] for entry in entries] == actions
    assert (entries[1]["created_by"], entries[1]["request_id"]) == ("line", "probe-42")
