"""Products, and the model and recipe that each one screens new wafers with."""

from dataclasses import dataclass

import sqlalchemy as sa

from waferscreen.access.callers import Caller
from waferscreen.errors import NotFoundError
from waferscreen.records import Record
from waferscreen.runtime.service import Service
from waferscreen.store.database import Row
from waferscreen.store.history import StoredModel, StoredRecipe, find_model, load_recipe
from waferscreen.store.tables import models, products, recipes

_ACTIVE = (models.c.product == products.c.name) & (models.c.version == products.c.model_version)
_CURRENT = (recipes.c.product == products.c.name) & (recipes.c.version == products.c.recipe_version)


class Product(Record):
    name: str
    model_version: str | None
    recipe_version: int
    advisory_only: bool
    part_type: str = ""
    insertion: str = ""
    temperature: str = ""


@dataclass(frozen=True)
class Method:
    """What decides a wafer's results, beside its measurements."""

    model: StoredModel
    recipe: StoredRecipe


def list_products(service: Service, caller: Caller) -> list[Product]:
    caller.require("collect maps")
    query = (
        sa.select(products, models.c.setup, recipes.c.recipe)
        .select_from(products.join(recipes, _CURRENT).outerjoin(models, _ACTIVE))
        .where(caller.scope(products.c.name))
        .order_by(products.c.name)
    )
    with service.database.reading() as connection:
        rows = connection.execute(query).all()
    return [Product.of(row, advisory_only=row.recipe["advisory_only"], **row.setup or {}) for row in rows]


def find_product(connection: sa.Connection, name: str, lock: bool = False) -> Row:
    query = products.select().where(products.c.name == name)
    # The weaker lock lets lots, which refer to the product, be stored meanwhile.
    row = connection.execute(query.with_for_update(key_share=True) if lock else query).first()
    if row is None:
        raise NotFoundError(f"There is no product {name}. Check the name, or upload and activate a model for it.")
    return row


def current_recipe(connection: sa.Connection, product: str) -> StoredRecipe:
    return load_recipe(connection, recipes.c.product == product)


def active_model(connection: sa.Connection, product: str) -> StoredModel | None:
    return find_model(connection, _ACTIVE, products.c.name == product)


def active_models(service: Service) -> list[StoredModel]:
    with service.database.reading() as connection:
        rows = connection.execute(sa.select(*models.c["id", "product", "version", "sha256"]).where(_ACTIVE))
        return [StoredModel(*row) for row in rows]


def current_method(connection: sa.Connection, product: str) -> Method:
    model = active_model(connection, product)
    if model is None:
        find_product(connection, product)
        raise NotFoundError(f"Product {product} has no active model; activate one.")
    return Method(model, current_recipe(connection, product))
