from dataclasses import replace

from waferscreen.outputs.map_folder import write_maps
from waferscreen.screening.recipe import Recipe
from waferscreen.screening.screen import screen
from waferscreen_model.scoring.model import Model


def unoriented(wafer):
    return replace(wafer, setup=replace(wafer.setup, x_grows=None))


def sent(floor, wafer):
    return f"/v1/wafers/{floor.submit(wafer)['wafers'][0]['id']}"


def test_no_ink_map_is_issued_until_the_recipe_gives_what_the_file_leaves_out(embedded, wafers):
    path = sent(embedded, unoriented(wafers[0]))
    for kind in ("sinf", "e142"):
        assert "Set maps.x_grows in" in embedded.call("GET", f"{path}/maps/{kind}", 409).text
    embedded.call("GET", f"{path}/maps/png", 200)
    assert embedded.call("GET", f"{path}/maps/notice", 200).text.startswith("NO MAP")
    assert embedded.get(path)["status"] == "ok" and embedded.get("/v1/changes")["items"][0]["withheld"]

    embedded.set_recipe(maps={"x_grows": "left"})
    embedded.post(f"{path}/rescore")

    embedded.call("GET", f"{path}/maps/sinf", 200)


def test_score_draws_the_picture_and_names_the_setting(bundle, wafers, tmp_path):
    [note] = write_maps([screen(Model.load(bundle), Recipe(), unoriented(wafers[0]))], tmp_path)
    assert "maps.x_grows" in note and sorted(path.name for path in tmp_path.iterdir()) == [
        "L7_01.hold.txt",
        "L7_01.png",
    ]


def test_full_and_partial_wafers_have_the_same_grid_and_reference_die(embedded, wafers):
    partial = wafers[1].take(wafers[1].die_y > wafers[1].die_y.min() + 4)
    full, part = (embedded.call("GET", f"{sent(embedded, one)}/maps/sinf", 200).text for one in (wafers[0], partial))
    assert part.split("RowData")[0] == full.split("RowData")[0].replace("WAFER:01", "WAFER:02")
    assert (full.count("@@"), part.count("@@")) == (0, len(wafers[1]) - len(partial))


def test_a_wafer_outside_the_products_grid_gets_no_ink_map(embedded, wafers):
    path = sent(embedded, replace(wafers[0], die_y=wafers[0].die_y + 5))
    assert "maps.y_range" in embedded.call("GET", f"{path}/maps/sinf", 409).text
