"""Queries of products, and of their models and recipes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from waferscreen.errors import NotFoundError
from waferscreen.screening.recipe import Recipe
from waferscreen.store.database import Connection, Row
from waferscreen.store.rows import Scope, in_scope
from waferscreen.store.tables import activations, models, products, recipes
from waferscreen_model.wafer import Setup

_ACTIVE = (models.c.product == products.c.name) & (models.c.version == products.c.model_version)
_CURRENT = (recipes.c.product == products.c.name) & (recipes.c.version == products.c.recipe_version)


@dataclass(frozen=True)
class StoredModel:
    id: int
    product: str
    version: str
    sha256: str
    setup: Setup
    after: tuple[str, ...]


@dataclass(frozen=True)
class StoredRecipe:
    id: int
    version: int
    recipe: Recipe


@dataclass(frozen=True)
class Method:
    """What decides a wafer's results, beside its measurements."""

    model: StoredModel
    recipe: StoredRecipe


def find_product(connection: Connection, name: str, lock: bool = False) -> Row:
    query = products.select().where(products.c.name == name)
    # The weaker lock lets lots, which refer to the product, be stored meanwhile.
    row = connection.execute(query.with_for_update(key_share=True) if lock else query).first()
    if row is None:
        raise NotFoundError(f"There is no product {name}. Check the name, or upload and activate a model for it.")
    return row


def product_rows(connection: Connection, scope: Scope) -> Sequence[Row]:
    """By name, each with its active model's setup and its current recipe."""
    joined = products.join(recipes, _CURRENT).outerjoin(models, _ACTIVE)
    query = sa.select(products, *models.c["setup", "target_yield"], recipes.c.recipe).select_from(joined)
    return connection.execute(query.where(in_scope(products.c.name, scope)).order_by(products.c.name)).all()


def find_recipe(connection: Connection, **equal: Any) -> StoredRecipe:
    """The latest that fits, so that a product's name gives its current recipe."""
    row = connection.execute(recipes.select().filter_by(**equal).order_by(recipes.c.version.desc()).limit(1)).one()
    return StoredRecipe(row.id, row.version, stored_recipe(row))


def stored_recipe(row: Row) -> Recipe:
    """The first format wrote `unique_part_ids` as false where nobody had said."""
    unsaid = row.format == 1 and not row.recipe["unique_part_ids"]
    return Recipe.model_validate(row.recipe | ({"unique_part_ids": None} if unsaid else {}))


def find_models(connection: Connection, active: bool = False, **equal: Any) -> list[StoredModel]:
    query = models.select().filter_by(**equal)
    return [
        StoredModel(row.id, row.product, row.version, row.sha256, Setup(**row.setup), tuple(row.earlier_products or ()))
        for row in connection.execute(query.where(_ACTIVE) if active else query)
    ]


def stored_model(connection: Connection, product: str, version: str) -> StoredModel:
    if not (found := find_models(connection, product=product, version=version)):
        raise NotFoundError(f"Product {product} has no model {version}.")
    return found[0]


def current_method(connection: Connection, product: str) -> Method:
    if not (active := find_models(connection, active=True, product=product)):
        find_product(connection, product)
        raise NotFoundError(f"Product {product} has no active model; activate one.")
    return Method(active[0], find_recipe(connection, product=product))


def current_methods(connection: Connection) -> dict[str, Method]:
    """Of the products that have an active model."""
    rows = connection.execute(recipes.select().where(_CURRENT))
    current = {row.product: StoredRecipe(row.id, row.version, stored_recipe(row)) for row in rows}
    active = (model for model in find_models(connection, active=True) if model.product in current)
    return {model.product: Method(model, current[model.product]) for model in active}


def model_rows(connection: Connection, scope: Scope, **equal: Any) -> Sequence[Row]:
    """Newest first, each with the version that is active for its product."""
    query = sa.select(models, products.c.model_version).select_from(models).filter_by(**equal).join(products)
    return connection.execute(query.where(in_scope(models.c.product, scope)).order_by(models.c.id.desc())).all()


def activation_rows(connection: Connection, product: str) -> Sequence[Row]:
    query = sa.select(activations, models.c.version).join(models).where(models.c.product == product)
    return connection.execute(query.order_by(activations.c.id.desc())).all()
