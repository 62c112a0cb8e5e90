"""Which product a tester's file belongs to."""

from collections.abc import Sequence
from dataclasses import dataclass

from waferscreen.client.connection import Product
from waferscreen_model.errors import InputError
from waferscreen_model.insertion import check_same_insertion
from waferscreen_model.wafer import Setup


@dataclass(frozen=True)
class Route:
    """For a product whose training data did not say what it was. A blank insertion stands for any."""

    part_type: str
    insertion: str
    product: str

    @classmethod
    def parse(cls, text: str) -> "Route":
        source, _, product = text.rpartition("=")
        part_type, _, insertion = source.partition(":")
        if not (part_type and product):
            raise InputError(f"--route takes PART_TYPE[:INSERTION]=PRODUCT, and not {text!r}.")
        return cls(part_type, insertion, product)

    def takes(self, setup: Setup) -> bool:
        same_part = self.part_type.casefold() == setup.part_type.casefold()
        return same_part and self.insertion.casefold() in ("", setup.insertion.casefold())


def choose_product(setup: Setup, products: Sequence[Product], routes: Sequence[Route] = ()) -> str:
    """Never a guess: where two products fit equally well, neither is chosen."""
    if route := next((route for route in routes if route.takes(setup)), None):
        return route.product
    served = [product for product in products if product.model_version]
    fitting = [product for product in served if _fits(product, setup)]
    named = [product for product in fitting if product.part_type and setup.part_type]
    exact = [product for product in named if product.insertion and setup.insertion]
    chosen = exact or named or (fitting if len(served) == 1 else [])
    if len(chosen) != 1:
        found = f"Several products ({', '.join(each.name for each in chosen)}) have" if chosen else "No product has"
        raise InputError(
            f"{found} part type {setup.part_type!r} and insertion {setup.insertion!r}; "
            "activate a model for it, or pass --product or --route."
        )
    return chosen[0].name


def _fits(product: Product, setup: Setup) -> bool:
    ours = Setup(part_type=product.part_type, insertion=product.insertion, temperature=product.temperature)
    try:
        check_same_insertion(ours, setup, "The file")
    except InputError:
        return False
    return True
