"""Uses the API as a test floor and its engineers would."""

import json
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from waferscreen.outputs.tables import write_die_table
from waferscreen_model.wafer import ABSENT

LOTS = "/v1/products/demo/lots"


def as_file(wafers, suffix=".parquet"):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"lot{suffix}")
        write_die_table(wafers, path)
        return path.read_bytes()


def as_json(wafer):
    names = ("die_x", "die_y", "site", "hard_bin", "passed", "tested_at", "values")
    columns = [getattr(wafer, name).astype(object) for name in names]
    columns = [np.where(column == column, column, None).tolist() for column in columns]
    dies = [dict(zip(names, die, strict=True)) for die in zip(*columns, strict=True)]
    lot = {"lot_key": wafer.lot_key, "tests": wafer.tests, "wafers": [{"wf_key": wafer.wf_key, "dies": dies}]}
    return json.dumps(lot).encode()


def packaged(wafer, **changes):
    nowhere = np.full(len(wafer), ABSENT, np.int32)
    ids = np.array([str(row) for row in range(len(wafer))], object)
    return replace(wafer, **{"die_x": nowhere, "die_y": nowhere, "part_id": ids, "wf_key": ""} | changes)


def verdicts(dies):
    """What must be identical however a wafer arrives."""
    return {
        (die["wf_key"], die["die_x"], die["die_y"]): (die["decision"], die["score"], die["p_value"]) for die in dies
    }


def first(reply, decision):
    return next(die for die in reply["dies"] if die["decision"] == decision)


def die_path(die):
    return f"/v1/wafers/{die['wafer_id']}/dies/{die['die_row']}"


def retested(wafer, row, like):
    """A later probe of the die in `row`, on which it measures as the die in row `like` did."""
    die = wafer.take(np.array([row]))
    return replace(die, values=wafer.values[[like]], tested_at=die.tested_at + 3600)


def without_results(wafer, share=0.1):
    """A wafer that is held for its unscored dies."""
    values = wafer.values.copy()
    values[:: round(1 / share)] = np.nan
    return replace(wafer, values=values)


class Floor:
    def __init__(self, client, service=None):
        self.client, self.service = client, service

    def call(self, method, path, expect, **options):
        response = self.client.request(method, path, **options)
        assert response.status_code == expect, response.text[:500]
        return response

    def get(self, path, **params):
        return self.call("GET", path, 200, params=params).json()

    def post(self, path, expect=200, **options):
        return self.call("POST", path, expect, **options).json()

    def submit(self, *wafers, expect=201):
        return self.post(LOTS, expect, content=as_file(wafers))

    def set_recipe(self, **recipe):
        return self.call("PUT", "/v1/products/demo/recipe", 200, json=recipe).json()

    def dispose(self, path, action, expect=201, **more):
        return self.post(f"{path}/dispositions", expect, json={"action": action, "comment": "reviewed", **more})

    def withdraw(self, reply, expect=200):
        return self.post(f"/v1/submissions/{reply['id']}/withdraw", expect, json={"comment": "the wrong file"})

    def key(self, name, role, products=None):
        """Headers for a new key."""
        made = self.post("/v1/keys", 201, json={"name": name, "role": role, "products": products})
        return {"Authorization": f"Bearer {made['key']}"}

    def all_pages(self, path, limit=1000, **params):
        items, cursor = [], ""
        while cursor is not None:
            page = self.get(path, limit=limit, cursor=cursor, **params)
            items, cursor = items + page["items"], page["next_cursor"]
        return items
