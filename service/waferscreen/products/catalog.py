"""The products that the service knows."""

from waferscreen.access.callers import Caller
from waferscreen.records import Record
from waferscreen.runtime.service import Service
from waferscreen.store.products import StoredModel, find_models, product_rows


class Product(Record):
    name: str
    model_version: str | None
    recipe_version: int
    advisory_only: bool
    part_type: str = ""
    insertion: str = ""
    temperature: str = ""


def list_products(service: Service, caller: Caller) -> list[Product]:
    with service.database.reading() as connection:
        rows = product_rows(connection, caller.scope("collect maps"))
    return [Product.of(row, advisory_only=row.recipe["advisory_only"], **row.setup or {}) for row in rows]


def active_models(service: Service) -> list[StoredModel]:
    with service.database.reading() as connection:
        return find_models(connection, active=True)
