"""Each product's recipe, in numbered versions that are never changed."""

import sqlalchemy as sa
from pydantic_core import PydanticSerializationError

from waferscreen.access import audit
from waferscreen.access.callers import Caller
from waferscreen.products.catalog import active_model, current_recipe, find_product
from waferscreen.readers.tables.columns import check_mapping
from waferscreen.records import Signed
from waferscreen.runtime.service import Service
from waferscreen.screening.recipe import Recipe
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
        query = recipes.select().where(recipes.c.product == product).order_by(recipes.c.version.desc())
        return [RecipeVersion.of(row) for row in connection.execute(query)]


def set_recipe(service: Service, caller: Caller, product: str, recipe: Recipe) -> RecipeVersion:
    """New wafers use it; stored ones keep theirs until they are rescored."""
    caller.require("decide", product)
    check_mapping(recipe.columns)
    try:
        recipe.model_dump_json()
    except PydanticSerializationError:
        raise InputError("A name in the recipe is not valid Unicode.") from None
    with service.database.reading() as connection:
        model = active_model(connection, product)
    if model and recipe.target_yield is not None:
        service.bundles.load(model).threshold(recipe.target_yield)
    with service.database.writing() as connection:
        find_product(connection, product, lock=True)
        return revise_recipe(connection, caller, product, recipe)


def revise_recipe(connection: sa.Connection, caller: Caller, product: str, recipe: Recipe) -> RecipeVersion:
    """The product must be locked. An unchanged recipe makes no new version."""
    current = current_recipe(connection, product)
    if current.recipe == recipe:
        return RecipeVersion.of(connection.execute(recipes.select().where(recipes.c.id == current.id)).one())
    return append_recipe(connection, caller, product, current.version + 1, recipe)


def append_recipe(
    connection: sa.Connection, caller: Caller, product: str, version: int, recipe: Recipe
) -> RecipeVersion:
    values = {"product": product, "version": version, "recipe": recipe.model_dump(mode="json")}
    row = connection.execute(recipes.insert().values(**values, created_by=caller.name).returning(recipes)).one()
    connection.execute(products.update().where(products.c.name == product).values(recipe_version=version))
    audit.record(connection, caller, "recipe.set", product, version=version)
    return RecipeVersion.of(row)
