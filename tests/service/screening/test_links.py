import pytest

from waferscreen.screening.links import Insertion, earlier_products
from waferscreen_model.wafer import Setup


def step(insertion="", temperature="", part_type="X1", after=(), follows=None):
    return Insertion(Setup(part_type, insertion=insertion, temperature=temperature), after, follows)


@pytest.mark.parametrize(
    ("first", "second", "of_first", "of_second"),
    [
        (step("WS1"), step("ws2", part_type="x1"), {}, {"a": True}),
        (step("WS1", "-40C"), step("WS1", "125C"), {"b": False}, {"a": False}),
        (step("WS2"), step("FT1"), {"b": False}, {"a": False}),
        (step("WS1", "25"), step("WS1", "27"), {}, {}),
        (step("WS1"), step("WS2", part_type="X2"), {}, {}),
        (step("WS1", part_type=""), step("WS2", part_type=""), {}, {}),
        (step("WS1"), step("WS2", follows=()), {}, {}),
        (step("COLD"), step("HOT", after=("a",)), {}, {"a": True}),
        (step("WS2"), step("WS1", follows=("a",)), {}, {"a": True}),
        (step(follows=("a", "b")), step(follows=("a", "typo")), {"b": True, "typo": True}, {"a": True, "typo": True}),
    ],
)
def test_which_products_are_linked_and_which_waits(first, second, of_first, of_second):
    assert [earlier_products(name, {"a": first, "b": second}, True) for name in "ab"] == [of_first, of_second]


def test_a_chain_is_followed_to_its_start_and_never_back_through_a_third_product():
    flow = {"final": step(part_type="", follows=("hot",)), "hot": step("H", after=("cold",)), "cold": step("C")}
    flow["room"] = step("R")
    assert list(earlier_products("final", flow, True).items()) == [("cold", True), ("room", False), ("hot", True)]
    assert earlier_products("cold", flow, True) == {"room": False}


def test_parts_without_ids_do_not_wait_for_an_insertion_that_nobody_asked_for():
    assert earlier_products("b", {"a": step("FT1"), "b": step("FT2")}, has_ids=False) == {"a": False}
