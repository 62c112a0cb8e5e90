import pytest

from waferscreen.client.connection import Product
from waferscreen.client.routing import Route, choose_product
from waferscreen_model.errors import InputError
from waferscreen_model.wafer import Setup

PRODUCTS = [
    Product("hot", "v1", 1, "CHIP", "CP1", "125"),
    Product("cold", "v1", 1, "CHIP", "CP2", "-40"),
    Product("retired", None, 1, "OLD"),
    Product("from-tables", "v1", 1),
]


@pytest.mark.parametrize(
    ("setup", "product"),
    [
        (Setup("chip", insertion="CP2"), "cold"),
        (Setup("CHIP", temperature="124.6"), "hot"),
        (Setup("NEW"), "from-tables"),
    ],
)
def test_file_goes_by_part_type_and_insertion_or_by_a_route(setup, product):
    assert choose_product(setup, PRODUCTS, [Route.parse("NEW=from-tables"), Route.parse("CHIP:CP9=hot")]) == product


@pytest.mark.parametrize("setup", [Setup("CHIP"), Setup("CHIP", insertion="FT"), Setup("OLD"), Setup("NEW"), Setup()])
def test_product_is_never_guessed(setup):
    with pytest.raises(InputError, match="--product or --route"):
        choose_product(setup, PRODUCTS)


def test_only_product_takes_whatever_does_not_contradict_it():
    assert choose_product(Setup(), PRODUCTS[:1]) == "hot"
    with pytest.raises(InputError):
        choose_product(Setup("OTHER"), PRODUCTS[:1])
