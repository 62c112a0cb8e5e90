"""Which products are earlier insertions of which."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from waferscreen_model.insertion import is_other_insertion
from waferscreen_model.wafer import Setup


@dataclass(frozen=True)
class Insertion:
    """What a product's model and recipe say of its place in the flow."""

    setup: Setup
    after: tuple[str, ...]
    follows: tuple[str, ...] | None


def earlier_products(product: str, flow: Mapping[str, Insertion], has_ids: bool) -> dict[str, bool]:
    """The products whose rejects bind `product`, earliest first, and whether its wafers wait for each.

    Where nothing says which of two insertions comes first, each binds the other and neither waits. Dies without ids
    wait only for an insertion that was asked for.
    """

    def declared(name: str) -> set[str]:
        return {*flow[name].after, *(flow[name].follows or ())} if name in flow else set()

    def alike(name: str) -> set[str]:
        by_default = name in flow and flow[name].follows is None
        others = (other for other in flow if by_default and is_other_insertion(flow[name].setup, flow[other].setup))
        others = (other for other in others if not _is_numbered_before(flow[name], flow[other]))
        return {other for other in others if name not in _reach(other, declared)}

    def ordered(name: str) -> set[str]:
        return declared(name) | {other for other in alike(name) if _is_numbered_before(flow[other], flow[name])}

    linked = _reach(product, lambda name: declared(name) | alike(name))
    linked = {other for other in linked if product not in _reach(other, ordered)} | _reach(product, ordered)
    awaited = _reach(product, ordered if has_ids else declared)
    return {other: other in awaited for other in sorted(linked, key=lambda one: (len(_reach(one, ordered)), one))}


def _is_numbered_before(first: Insertion, second: Insertion) -> bool:
    """As WS1 is before WS2. FT1 is not."""
    one, other = (re.fullmatch(r"(\D*)(\d{1,9})", each.setup.insertion.casefold()) for each in (first, second))
    return bool(one and other and one[1] == other[1] and int(one[2]) < int(other[2]))


def _reach(product: str, before: Callable[[str], set[str]]) -> set[str]:
    found, new = set[str](), {product}
    while new := {other for name in new for other in before(name)} - found:
        found |= new
    return found - {product}
