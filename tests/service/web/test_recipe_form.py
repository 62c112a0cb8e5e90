import html
import re

from starlette.datastructures import FormData

from tests.service.web.browsing import links, signed_in
from waferscreen.screening.recipe import Recipe
from waferscreen.web import recipe_form
from waferscreen.web.rendering import with_setting_links

EVERY_KIND = {
    "target_yield": 0.985,
    "binding": ["nnr", "gdbn"],
    "test_rules": [{"rule": "nnr", "tests": "*", "sigmas": 9.5, "side": "high"}],
    "advisory_only": True,
    "sampled_testing": "bad",
    "aliases": {"10:a=b  c": "10:a, b"},
    "approved_dropped": ["1:x, y", "none"],
    "good_bins": [1, 2],
    "unique_part_ids": False,
    "time_zone": "Asia/Taipei",
    "follows": [],
    "maps": {
        "fail_bins": {7: 0x17},
        "screen_bin": 0xA0,
        "x_range": [-9, 9],
        "y_range": [0, 5],
        "reference_die": [0, 0],
    },
    "limits": {"pat_sigmas": 4.25},
}


def save(visitor, shown, typed, expect=303, version=1):
    return visitor.send("/products/demo/recipe", expect, version=version, **recipe_form.texts_of(shown) | typed)


def stored(floor):
    return Recipe.model_validate(floor.get("/v1/products/demo/recipe")["recipe"])


def test_every_kind_of_setting_is_set_and_reset_through_the_form(embedded):
    visitor, full = signed_in(embedded, "engineer"), Recipe(**EVERY_KIND)
    assert set(re.findall(r' name="([\w.]+)"', visitor.open("/products/demo/recipe"))) > set(recipe_form.texts_of(full))
    assert {setting.path.partition(".")[0] for setting in recipe_form.SETTINGS} == set(Recipe.model_fields)

    save(visitor, Recipe(), recipe_form.texts_of(full))
    assert stored(embedded) == full
    assert "<code>limits.pat_sigmas</code> 6 → <b>4.25</b>" in visitor.open("/products/demo/recipe")
    save(visitor, full, dict.fromkeys(recipe_form.texts_of(full), ""), version=2)
    assert stored(embedded) == Recipe()


def test_a_form_that_is_sent_as_it_was_shown_changes_nothing():
    for recipe in (Recipe(), Recipe(**EVERY_KIND)):
        texts = recipe_form.texts_of(recipe)
        form = FormData([(name, text.replace("\n", "\r\n")) for name in texts for text in texts[name]])
        assert recipe_form.changes_made(recipe, recipe_form.texts_in(form)) == {}


def test_a_save_keeps_another_engineers_change_and_a_refusal_keeps_what_was_typed(embedded):
    visitor = signed_in(embedded)
    embedded.set_recipe(binding=["gdbn"])
    for typed, words in (
        ({"target_yield": "99.5"}, "must be below 1"),
        ({"limits.pat_sigmas": "4,5"}, "must be a number"),
        ({"aliases": "only one name"}, "name = value"),
        ({"time_zone": "Taipei"}, "not a time zone"),
    ):
        page = html.unescape(save(visitor, Recipe(), typed | {"retest_programs": "CHIP_RP"}, 422).text)
        assert words in page and "CHIP_RP" in page and all(text in page for text in typed.values())

    save(visitor, Recipe(), {"target_yield": "98.5 %"})

    assert stored(embedded) == Recipe(binding=["gdbn"], target_yield=0.985)


def test_a_message_links_the_settings_that_it_names_and_stays_text():
    message = with_setting_links("<b> Add them to aliases, or set maps.flat or x_grows in the recipe.", "a/b")
    assert message.startswith("&lt;b&gt;")
    assert {"aliases", "maps.flat", "maps.x_grows"} <= {link.split("/a%2Fb/recipe#")[1] for link in links(message)}
    assert links(with_setting_links("The flat is down.", "a")) == []
