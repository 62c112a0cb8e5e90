import json

import pytest

from tests.service.readers.table_files import by_position
from waferscreen.readers.dies import LARGEST_RESULT
from waferscreen.readers.options import Limits
from waferscreen_model.errors import InputError, LimitError
from waferscreen_model.wafer import Setup, Spec


def lot(*dies, **more):
    return json.dumps({"lot_key": "A123", "tests": ["iddq", "vmin"], "wafers": [{"wf_key": "01", "dies": dies}]} | more)


DIE = {"die_x": 3, "die_y": -2, "site": 1, "passed": True, "values": [1.2e-6, None]}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_lot_is_read_with_its_retests_merged(wafers_in, encoding):
    (wafer,) = wafers_in(lot(DIE | {"passed": False, "values": [1, 2]}, DIE).encode(encoding))
    assert (wafer.lot_key, wafer.wf_key, wafer.site.tolist()) == ("A123", "01", [1])
    assert by_position(wafer) == {(3, -2): ({"iddq": 1.2e-6}, True)}


def test_lot_may_give_its_limits_and_setup(wafers_in):
    (wafer,) = wafers_in(lot(DIE, specs={"vmin": {"unit": "V", "low": 1, "high": 2}}, setup={"flat": "left"}))
    assert (wafer.specs, wafer.setup) == ({"vmin": Spec("V", 1, 2)}, Setup(flat="left"))


def test_value_beyond_float32_is_the_largest_there_is(wafers_in):
    assert wafers_in(lot({"values": [1e300, -1e39]}))[0].values.tolist() == [[LARGEST_RESULT, -LARGEST_RESULT]]


REFUSED = [
    (lot(DIE, {"values": [1]}), "wafers[0].dies[1]"),
    (lot(DIE | {"values": [1]}), "has 1 values for 2 tests"),
    (lot(DIE | {"values": [1, "open"]}), "wafers[0].dies[0].values: Expected `float | null`, got `str` - at `$[1]`"),
    (lot(DIE | {"pased": False}), "unknown field `pased`"),
    (lot(DIE | {"die_x": 2**40}), "is not a whole number"),
    (lot(DIE, tests=["a", "a"]), "'a' more than once"),
    (lot(DIE, lot_key="a\0b"), "NUL"),
    (lot(), "no rows of dies"),
    (lot(wafers=[]), "no rows of dies"),
    (lot(DIE)[:-5], "cut short"),
    ("[]", "Expected `object`"),
]


@pytest.mark.parametrize(("content", "cause"), REFUSED, ids=[cause for _, cause in REFUSED])
def test_bad_lot_is_refused_with_cause_and_place(wafers_in, content, cause):
    with pytest.raises(InputError) as refusal:
        wafers_in(content)
    assert cause in str(refusal.value)


def test_deep_nesting_is_refused_but_brackets_in_text_are_not(wafers_in):
    with pytest.raises(LimitError, match="nested deeper"):
        wafers_in('{"tests":' + "[" * 100_000)
    assert wafers_in(lot(DIE, lot_key='\\"' + "[" * 50))[0].lot_key.endswith("[[[")


def test_endless_list_is_refused_before_it_is_decoded(wafers_in):
    with pytest.raises(LimitError, match="items in a JSON list"):
        wafers_in(lot({"values": [0] * 50}), limits=Limits(dies=10, tests=10))
