import pytest

from waferscreen.screening.recipe import Recipe, load_recipe
from waferscreen_model.errors import InputError
from waferscreen_model.rules.flags import Rule


def test_toml_and_json_give_the_same_recipe(tmp_path):
    toml, json = tmp_path / "recipe.toml", tmp_path / "recipe.JSON"
    text = 'binding = ["nnr", "gdbn", "nnr"]\r\ngood_bins = [1, 2]\r\n[maps.fail_bins]\r\n7 = 0x17\r\n'
    toml.write_bytes(text.encode("utf-8-sig"))
    recipe = load_recipe(toml)
    json.write_text(recipe.model_dump_json())
    assert load_recipe(json) == recipe != Recipe()
    assert recipe.binding_rules == Rule.NNR | Rule.GDBN
    assert recipe.maps.fail_bins == {7: 23} and recipe.read_options().good_bins == (1, 2)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"target_yield = 95", "target_yield"),
        (b"bindng = []", "bindng"),
        (b'binding = ["pat"]', "dynamic_pat"),
        (b"[limits]\npat_sigmas = nan", "limits.pat_sigmas"),
        (b"binding = [", "TOML"),
        ("binding = []".encode("utf-16"), "UTF-8"),
    ],
)
def test_a_wrong_recipe_is_refused_with_the_cause(tmp_path, content, cause):
    (path := tmp_path / "recipe.toml").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        load_recipe(path)
