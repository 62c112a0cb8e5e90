from dataclasses import replace
from datetime import UTC, datetime

import pyarrow.csv
import pytest

from tests.quick import train_quickly
from tests.service.floor import die_path, first, without_results
from waferscreen.errors import NotFoundError
from waferscreen.products.models import activate, upload_model
from waferscreen.replays.replay import Candidate, replay
from waferscreen.screening.recipe import Recipe
from waferscreen.store.lots import LotChoice
from waferscreen_model.errors import InputError

ALL = LotChoice("demo")


def test_the_same_model_and_recipe_change_nothing(floor, admin, wafers):
    reply = floor.submit(*wafers[:2], without_results(wafers[2]))
    floor.dispose(die_path(first(reply, "screen")), "release")
    floor.dispose(f"/v1/wafers/{reply['wafers'][2]['id']}", "release")
    floor.post(f"{die_path(first(reply, 'screen'))}/failures", 201, json={})
    result = replay(floor.service, admin, ALL, Candidate())
    assert result.replayed == result.stored and len(result.changes) == 0
    assert result.stored["dies"] == len(reply["dies"]) and result.stored["confirmed failures screened"] == 1


def test_replay_foretells_a_rescore_and_touches_nothing(embedded, command, admin, wafers, second_bundle, tmp_path):
    reply = embedded.submit(*wafers)
    version = upload_model(embedded.service, admin, second_bundle).version
    (tmp_path / "recipe.toml").write_text("target_yield = 0.9")
    before = embedded.all_pages("/v1/dies"), embedded.all_pages("/v1/audit")
    options = ["--model", version, "--recipe", tmp_path / "recipe.toml", "--out", tmp_path / "changes.csv"]
    assert "are `pass`, and would be `screen`" in command("replay", "demo", *options)
    assert (embedded.all_pages("/v1/dies"), embedded.all_pages("/v1/audit")) == before

    activate(embedded.service, admin, "demo", version)
    embedded.set_recipe(target_yield=0.9)
    embedded.post(f"/v1/lots/{reply['wafers'][0]['lot_id']}/rescore")
    old, new = (
        {(die["wafer_id"], die["die_row"], die["decision"], die["ships"]) for die in dies}
        for dies in (before[0], embedded.all_pages("/v1/dies"))
    )
    foretold = pyarrow.csv.read_csv(tmp_path / "changes.csv").select(["wafer_id", "die_row", "decision", "ships"])
    assert {tuple(die.values()) for die in foretold.to_pylist()} == new - old


def test_a_closed_lot_gets_the_candidates_zpat_limit(embedded, admin, wafers):
    embedded.set_recipe(limits={"zpat_share": 0.9})
    lot = [wafers[1], *(replace(wafers[0], wf_key=f"twin {number}") for number in range(3))]
    embedded.post(f"/v1/lots/{embedded.submit(*lot)['wafers'][0]['lot_id']}/close")
    recipes = (Recipe(binding=["zpat"], limits={"zpat_share": share}) for share in (0.9, 0.7))
    usual, strict = (replay(embedded.service, admin, ALL, Candidate(recipe=recipe)) for recipe in recipes)
    assert strict.replayed["dies screened"] > usual.replayed["dies screened"]


def test_lots_are_chosen_whole_by_name_time_or_count(embedded, admin, wafers):
    embedded.submit(replace(wafers[0], lot_key="A"))
    between = datetime.now(UTC)
    embedded.submit(replace(wafers[0], lot_key="B"))
    embedded.submit(replace(wafers[1], lot_key="A"))

    def count(**choice):
        return replay(embedded.service, admin, replace(ALL, **choice), Candidate()).stored["wafers"]

    assert [count(lot_keys=("A",)), count(until=between), count(since=between), count(last=1)] == [2, 2, 1, 1]
    with pytest.raises(NotFoundError, match="no lot C"):
        count(lot_keys=("A", "C"))


def test_wafers_of_another_test_program_are_reported_and_the_rest_compared(embedded, admin, fab, wafers, tmp_path):
    revised = [replace(one, tests=tuple(f"t{at}" for at in range(len(one.tests))), specs={}) for one in wafers]
    embedded.submit(wafers[0])
    version = upload_model(embedded.service, admin, train_quickly(revised, tmp_path / "model")).version
    activate(embedded.service, admin, "demo", version)
    with pytest.raises(InputError, match="can screen none"):
        replay(embedded.service, admin, ALL, Candidate())
    embedded.submit(revised[1])
    result = replay(embedded.service, admin, ALL, Candidate())
    assert result.stored["wafers"] == 1 and [wafers[0].name in message for message in result.refusals] == [True]


def test_mistaken_options_are_named(command, bundle):
    assert "is not a time like" in command("replay", "demo", "--since", "03/04/2031", exit_code=2)
    assert "models upload" in command("replay", "demo", "--model", bundle, exit_code=2)
