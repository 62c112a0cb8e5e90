"""The registry of model versions. The database names the active one, so every replica sees a swap at once."""

from dataclasses import asdict
from datetime import datetime
from pathlib import Path

import sqlalchemy as sa

from waferscreen.access import audit
from waferscreen.access.callers import Caller
from waferscreen.errors import ConflictError, NotFoundError
from waferscreen.products.catalog import current_recipe, find_product
from waferscreen.products.recipes import append_recipe, revise_recipe
from waferscreen.records import Record, Signed
from waferscreen.runtime.service import Service
from waferscreen.screening.recipe import Recipe
from waferscreen.store.bundles import pack, unpack
from waferscreen.store.database import insert_new
from waferscreen.store.files import sha256_of
from waferscreen.store.history import StoredModel, find_model
from waferscreen.store.tables import activations, current_revisions, models, products, revisions, wafers
from waferscreen_model.bundle.manifest import Manifest, check_product_name
from waferscreen_model.errors import InputError
from waferscreen_model.scoring.model import Model
from waferscreen_model.wafer import Setup


class ModelVersion(Signed):
    product: str
    version: str
    active: bool
    preset: str
    target_yield: float
    tests: int
    training_dies: int
    setup: Setup
    trained_at: datetime
    sha256: str


class Activation(Signed):
    version: str
    rollback: bool


class LotYield(Record):
    """The share of a lot's scored dies that one model passed, against what it was calibrated to pass."""

    lot_id: int
    lot_key: str
    received_at: datetime
    model_version: str
    target_yield: float
    realized_yield: float
    scored: int


def upload_model(service: Service, caller: Caller, source: Path, product: str | None = None) -> ModelVersion:
    """Check and keep a bundle, given as a folder or a zip of one. A version that is already kept stays as it is."""
    caller.require("administer", product)
    with service.spool() as scratch:
        folder = unpack(source, scratch / "bundle") if source.is_file() else source
        archive = pack(folder, scratch / "bundle.zip")
        model = Model.load(folder, runtime=service.bundles.runtime)
        manifest, sha256 = model.manifest, sha256_of(archive)
        _check_product(manifest.product, product)
        caller.require("administer", manifest.product)
        service.files.put(archive, sha256)
    service.bundles.keep(sha256, model)
    with service.database.writing() as connection:
        _register(connection, caller, model, sha256)
        return _versions(connection, models.c.product == manifest.product, models.c.version == manifest.version)[0]


def list_models(service: Service, caller: Caller, product: str | None = None) -> list[ModelVersion]:
    caller.require("read results", product)
    with service.database.reading() as connection:
        if product is not None:
            find_product(connection, product)
        return _versions(connection, caller.scope(models.c.product, product))


def activate(
    service: Service, caller: Caller, product: str, version: str, advisory_only: bool | None = None
) -> ModelVersion:
    """`advisory_only`, if given, is set in the recipe in the same step, so that no map is issued in between."""
    caller.require("administer", product)
    model = _checked_and_warm(service, product, version)
    with service.database.writing() as connection:
        if find_product(connection, product, lock=True).model_version != version:
            _swap(connection, caller, model, rollback=False)
        if advisory_only is not None:
            recipe = current_recipe(connection, product).recipe
            revise_recipe(connection, caller, product, recipe.model_copy(update={"advisory_only": advisory_only}))
        return _versions(connection, models.c.id == model.id)[0]


def roll_back(service: Service, caller: Caller, product: str) -> ModelVersion:
    """Undo the last activation that has not been undone."""
    caller.require("administer", product)
    history = list_activations(service, caller, product)
    stack: list[str] = []
    for activation in reversed(history):
        stack = stack[:-1] if activation.rollback else [*stack, activation.version]
    if len(stack) < 2:
        raise ConflictError(f"Product {product} has no earlier model to go back to.")
    model = _checked_and_warm(service, product, stack[-2])
    with service.database.writing() as connection:
        if find_product(connection, product, lock=True).model_version != stack[-1]:
            raise ConflictError(f"The model of product {product} has just been changed by someone else.")
        _swap(connection, caller, model, rollback=True)
        return _versions(connection, models.c.id == model.id)[0]


def list_activations(service: Service, caller: Caller, product: str) -> list[Activation]:
    """Newest first."""
    caller.require("read results", product)
    query = sa.select(activations, models.c.version).join(models).where(models.c.product == product)
    with service.database.reading() as connection:
        find_product(connection, product)
        return [Activation.of(row) for row in connection.execute(query.order_by(activations.c.id.desc()))]


def get_manifest(service: Service, caller: Caller, product: str, version: str) -> Manifest:
    return service.bundles.load(_readable_model(service, caller, product, version)).manifest


def training_report(service: Service, caller: Caller, product: str, version: str) -> bytes:
    """HTML from whoever made the bundle: serve it sandboxed."""
    report = service.bundles.folder(_readable_model(service, caller, product, version)) / "report.html"
    if not report.is_file():
        raise NotFoundError(f"Model {version} has no training report.")
    return report.read_bytes()


def realized_yield(service: Service, caller: Caller, product: str, limit: int = 500) -> list[LotYield]:
    """The latest lots, oldest first."""
    caller.require("read results", product)
    scored = revisions.c.passed + revisions.c.screened
    group = (wafers.c.lot_id, wafers.c.lot_key, models.c.version.label("model_version"), revisions.c.target_yield)
    received_at = sa.func.min(wafers.c.received_at).label("received_at")
    screened = sa.func.sum(revisions.c.summary["screen_rate"].as_float() * scored).label("screened")
    query = (
        sa.select(*group, received_at, screened, sa.func.sum(scored).label("scored"))
        .select_from(current_revisions.join(models))
        .where(wafers.c.product == product, scored > 0)
        .group_by(*group)
    )
    with service.database.reading() as connection:
        find_product(connection, product)
        rows = connection.execute(query.order_by(received_at.desc()).limit(limit)).all()
    return [LotYield.of(row, realized_yield=1 - (row.screened or 0) / row.scored) for row in reversed(rows)]


def stored_model(connection: sa.Connection, product: str, version: str) -> StoredModel:
    model = find_model(connection, models.c.product == product, models.c.version == version)
    if model is None:
        raise NotFoundError(f"Product {product} has no model {version}.")
    return model


def _readable_model(service: Service, caller: Caller, product: str, version: str) -> StoredModel:
    caller.require("read results", product)
    with service.database.reading() as connection:
        return stored_model(connection, product, version)


def _check_product(found: str, expected: str | None) -> None:
    if expected is not None and found != expected:
        raise InputError(f"The bundle was trained for product {found}, not {expected}.")
    check_product_name(found)


def _register(connection: sa.Connection, caller: Caller, model: Model, sha256: str) -> None:
    manifest = model.manifest
    if insert_new(connection, products, name=manifest.product, recipe_version=1):
        append_recipe(connection, caller, manifest.product, 1, Recipe())
    facts = manifest.model_dump(include={"product", "version", "preset", "target_yield", "training_dies"})
    facts |= {"tests": len(manifest.tests), "setup": asdict(manifest.setup), "trained_at": manifest.created_at}
    if insert_new(connection, models, **facts, sha256=sha256, created_by=caller.name):
        audit.record(connection, caller, "model.upload", manifest.product, version=manifest.version, sha256=sha256)


def _checked_and_warm(service: Service, product: str, version: str) -> StoredModel:
    with service.database.reading() as connection:
        stored, recipe = stored_model(connection, product, version), current_recipe(connection, product).recipe
    model = service.bundles.load(stored)
    if recipe.target_yield is not None:
        model.threshold(recipe.target_yield)
    return stored


def _swap(connection: sa.Connection, caller: Caller, model: StoredModel, rollback: bool) -> None:
    connection.execute(products.update().where(products.c.name == model.product).values(model_version=model.version))
    connection.execute(activations.insert().values(model_id=model.id, rollback=rollback, created_by=caller.name))
    audit.record(
        connection, caller, f"model.{'rollback' if rollback else 'activate'}", model.product, version=model.version
    )


def _versions(connection: sa.Connection, *conditions: sa.ColumnElement[bool]) -> list[ModelVersion]:
    query = sa.select(models, products.c.model_version).join(products).where(*conditions).order_by(models.c.id.desc())
    return [ModelVersion.of(row, active=row.version == row.model_version) for row in connection.execute(query)]
