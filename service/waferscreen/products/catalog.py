"""The products that the service knows."""

from waferscreen.access.callers import Caller
from waferscreen.records import Record
from waferscreen.runtime.service import Service
from waferscreen.store.database import Row
from waferscreen.store.products import StoredModel, find_models, find_product, product_rows


class Product(Record):
    name: str
    model_version: str | None
    recipe_version: int
    advisory_only: bool
    target_yield: float | None
    """In force: the recipe's, or else the active model's own."""
    part_type: str = ""
    insertion: str = ""
    temperature: str = ""


def list_products(service: Service, caller: Caller) -> list[Product]:
    with service.database.reading() as connection:
        rows = product_rows(connection, caller.scope("collect maps"))
    return list(map(_product, rows))


def get_product(service: Service, caller: Caller, name: str) -> Product:
    with service.database.reading() as connection:
        scope = caller.scope("read results", name)
        find_product(connection, name)
        return _product(product_rows(connection, scope)[0])


def _product(row: Row) -> Product:
    in_force = row.recipe["target_yield"] or row.target_yield
    return Product.of(row, advisory_only=row.recipe["advisory_only"], target_yield=in_force, **row.setup or {})


def active_models(service: Service) -> list[StoredModel]:
    with service.database.reading() as connection:
        return find_models(connection, active=True)
