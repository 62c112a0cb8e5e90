"""Finds a test by what a person types: its name in any case or spacing, its number, or parts of its name."""

from collections.abc import Sequence
from difflib import get_close_matches

from waferscreen.access.callers import Caller
from waferscreen.errors import NotFoundError
from waferscreen.runtime.service import Service
from waferscreen.screening.holds import listed
from waferscreen.screening.strictness import folded
from waferscreen.store.products import find_models
from waferscreen.store.rows import find_row
from waferscreen.store.tables import die_tests


def matching_tests(typed: str, names: Sequence[str]) -> list[str]:
    """Those that fit in the closest of the ways that any does."""
    wanted, texts = folded(typed), {name: folded(name) for name in names}
    return (
        [name for name in names if name == typed]
        or [name for name, text in texts.items() if text == wanted]
        or [name for name, text in texts.items() if text.startswith(f"{wanted}:")]
        or [name for name, text in texts.items() if all(word in text for word in wanted.split())]
    )


def the_test(typed: str, names: Sequence[str]) -> str:
    found = matching_tests(typed, names)
    if len(found) == 1:
        return found[0]
    if found:
        raise NotFoundError(f"{len(found):,} tests match {typed!r}: {listed(found)}.")
    near = nearest_tests(typed, names)
    raise NotFoundError(f"There is no test {typed!r}." + (f" The nearest are {listed(near)}." if near else ""))


def nearest_tests(typed: str, names: Sequence[str]) -> list[str]:
    by_text = {folded(name): name for name in names}
    return [by_text[text] for text in get_close_matches(folded(typed), by_text, n=5, cutoff=0.5)]


def known_tests(service: Service, caller: Caller, product: str | None, typed: str = "") -> list[str]:
    """The active models' tests, and `typed` if an earlier model has screened a die on a test of that very name."""
    scope = caller.scope("read results", product)
    with service.database.reading() as connection:
        models = [one for one in find_models(connection, active=True) if scope is None or one.product in scope]
        screened = [typed for one in models if find_row(connection, die_tests, product=one.product, test=typed)]
    return list(dict.fromkeys([*(test for one in models for test in service.bundles.load(one).tests), *screened]))
