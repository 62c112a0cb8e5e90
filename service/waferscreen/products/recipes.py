"""Each product's recipe, in numbered versions that are never changed."""

from pydantic_core import PydanticSerializationError

from waferscreen.access import audit
from waferscreen.access.callers import Caller
from waferscreen.readers.tables.columns import check_mapping
from waferscreen.records import Signed
from waferscreen.runtime.service import Service
from waferscreen.screening.recipe import Recipe
from waferscreen.store.database import Connection, Row
from waferscreen.store.products import find_models, find_product, find_recipe, stored_recipe
from waferscreen.store.rows import find_rows, insert_row, update_rows
from waferscreen.store.tables import products, recipes
from waferscreen_model.errors import InputError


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
    caller.require("decide", product)
    check_mapping(recipe.columns)
    try:
        recipe.model_dump_json()
    except PydanticSerializationError:
        raise InputError("A name in the recipe is not valid Unicode.") from None
    with service.database.reading() as connection:
        active = find_models(connection, active=True, product=product)
    if active and recipe.target_yield is not None:
        service.bundles.load(active[0]).threshold(recipe.target_yield)
    with service.database.writing() as connection:
        find_product(connection, product, lock=True)
        return revise_recipe(connection, caller, product, recipe)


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
