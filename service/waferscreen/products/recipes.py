"""Each product's recipe, in numbered versions that are never changed."""

from collections.abc import Callable, Mapping
from typing import Any

from pydantic_core import PydanticSerializationError

from waferscreen.access import audit
from waferscreen.access.callers import Caller
from waferscreen.readers.id_patterns import check_patterns
from waferscreen.readers.tables.columns import check_mapping
from waferscreen.records import Signed
from waferscreen.runtime.service import Service
from waferscreen.screening.recipe import Recipe, checked_recipe
from waferscreen.screening.strictness import strictness_of
from waferscreen.store.database import Connection, Row
from waferscreen.store.products import find_models, find_product, find_recipe, stored_recipe
from waferscreen.store.rows import find_rows, insert_row, update_rows
from waferscreen.store.tables import products, recipes
from waferscreen_model.errors import InputError
from waferscreen_model.scoring.model import Model


class RecipeVersion(Signed):
    product: str
    version: int
    recipe: Recipe


def list_recipes(service: Service, caller: Caller, product: str) -> list[RecipeVersion]:
    """Newest first."""
    caller.require("read results", product)
    with service.database.reading() as connection:
        find_product(connection, product)
        return [_version(row) for row in reversed(find_rows(connection, recipes, product=product))]


def set_recipe(service: Service, caller: Caller, product: str, recipe: Recipe) -> RecipeVersion:
    """New wafers use it; stored ones keep theirs until they are rescored."""
    return _save(service, caller, product, lambda _: recipe)


def update_recipe(service: Service, caller: Caller, product: str, changes: Mapping[str, Any]) -> RecipeVersion:
    """`changes` is a JSON merge patch: what it leaves out stays, and null brings back a default."""

    def changed(current: Recipe) -> Recipe:
        return checked_recipe(_merged(current.model_dump(mode="json"), changes), "The recipe")

    return _save(service, caller, product, changed)


def _merged(current: Any, changes: Any) -> Any:
    if not (isinstance(current, dict) and isinstance(changes, Mapping)):
        return changes
    merged = current | {name: _merged(current.get(name), value) for name, value in changes.items()}
    # A null for an unknown name is kept, so that a misspelt setting is refused.
    return {name: value for name, value in merged.items() if value is not None or name not in current}


def _save(service: Service, caller: Caller, product: str, change: Callable[[Recipe], Recipe]) -> RecipeVersion:
    """The change is made under the lock, so that two engineers' changes to different settings both stand."""
    caller.require("decide", product)
    with service.database.reading() as connection:
        active = [service.bundles.load(model) for model in find_models(connection, active=True, product=product)]
    with service.database.writing() as connection:
        find_product(connection, product, lock=True)
        recipe = change(find_recipe(connection, product=product).recipe)
        _check(recipe)
        for model in active:
            check_fits(recipe, model)
        return revise_recipe(connection, caller, product, recipe)


def _check(recipe: Recipe) -> None:
    check_mapping(recipe.columns)
    check_patterns(recipe.id_patterns)
    try:
        recipe.model_dump_json()
    except PydanticSerializationError:
        raise InputError("A name in the recipe is not valid Unicode.") from None


def check_fits(recipe: Recipe, model: Model) -> None:
    """Refuse now what would refuse every lot later."""
    model.threshold(recipe.target_yield)
    strictness_of(recipe, model.tests)


def revise_recipe(connection: Connection, caller: Caller, product: str, recipe: Recipe) -> RecipeVersion:
    """The product must be locked. An unchanged recipe makes no new version."""
    current = find_recipe(connection, product=product)
    if current.recipe == recipe:
        return _version(*find_rows(connection, recipes, id=current.id))
    return append_recipe(connection, caller, product, current.version + 1, recipe)


def append_recipe(connection: Connection, caller: Caller, product: str, version: int, recipe: Recipe) -> RecipeVersion:
    values = {"product": product, "version": version, "recipe": recipe.model_dump(mode="json")}
    recipe_id = insert_row(connection, recipes, **values, created_by=caller.name)
    update_rows(connection, products, {"recipe_version": version}, name=product)
    audit.record(connection, caller, "recipe.set", product, version=version)
    return _version(*find_rows(connection, recipes, id=recipe_id))


def _version(row: Row) -> RecipeVersion:
    return RecipeVersion.of(row, recipe=stored_recipe(row))
