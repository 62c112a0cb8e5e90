"""The registry of model versions. The database names the active one, so every replica sees a swap at once."""

from collections.abc import Sequence
from dataclasses import asdict
from datetime import datetime
from pathlib import Path

from waferscreen.access import audit
from waferscreen.access.callers import Caller
from waferscreen.errors import ConflictError, NotFoundError
from waferscreen.products.recipes import append_recipe, check_fits, revise_recipe
from waferscreen.records import Record, Signed
from waferscreen.runtime.service import Service
from waferscreen.screening.recipe import Recipe
from waferscreen.store.bundles import pack, unpack
from waferscreen.store.database import Connection
from waferscreen.store.files import sha256_of
from waferscreen.store.lots import yield_rows
from waferscreen.store.products import StoredModel, activation_rows, find_product, find_recipe, model_rows, stored_model
from waferscreen.store.rows import Scope, insert_new, insert_row, update_rows
from waferscreen.store.tables import activations, models, products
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
        return _versions(connection, product=manifest.product, version=manifest.version)[0]


def list_models(service: Service, caller: Caller, product: str | None = None) -> list[ModelVersion]:
    scope = caller.scope("read results", product)
    with service.database.reading() as connection:
        if product is not None:
            find_product(connection, product)
        return _versions(connection, scope)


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
            recipe = find_recipe(connection, product=product).recipe
            revise_recipe(connection, caller, product, recipe.model_copy(update={"advisory_only": advisory_only}))
        return _versions(connection, id=model.id)[0]


def roll_back(service: Service, caller: Caller, product: str, active: str | None = None) -> ModelVersion:
    """Undo the last activation that has not been undone. With `active`, only if that is the version in use."""
    caller.require("administer", product)
    stack = standing_activations(list_activations(service, caller, product))
    if len(stack) < 2:
        raise ConflictError(f"Product {product} has no earlier model to go back to.")
    model = _checked_and_warm(service, product, stack[-2])
    with service.database.writing() as connection:
        if {find_product(connection, product, lock=True).model_version, active or stack[-1]} != {stack[-1]}:
            raise ConflictError(f"The model of product {product} has just been changed; look again.")
        _swap(connection, caller, model, rollback=True)
        return _versions(connection, id=model.id)[0]


def standing_activations(history: Sequence[Activation]) -> list[str]:
    """The versions that were activated and not rolled back, the active one last."""
    stack: list[str] = []
    for activation in reversed(history):
        stack = stack[:-1] if activation.rollback else [*stack, activation.version]
    return stack


def list_activations(service: Service, caller: Caller, product: str) -> list[Activation]:
    """Newest first."""
    caller.require("read results", product)
    with service.database.reading() as connection:
        find_product(connection, product)
        return [Activation.of(row) for row in activation_rows(connection, product)]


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
    with service.database.reading() as connection:
        find_product(connection, product)
        rows = yield_rows(connection, product, limit)
    return [LotYield.of(row, realized_yield=1 - (row.screened or 0) / row.scored) for row in reversed(rows)]


def _readable_model(service: Service, caller: Caller, product: str, version: str) -> StoredModel:
    caller.require("read results", product)
    with service.database.reading() as connection:
        return stored_model(connection, product, version)


def _check_product(found: str, expected: str | None) -> None:
    if expected is not None and found != expected:
        raise InputError(f"The bundle was trained for product {found}, not {expected}.")
    check_product_name(found)


def _register(connection: Connection, caller: Caller, model: Model, sha256: str) -> None:
    manifest = model.manifest
    if insert_new(connection, products, name=manifest.product, recipe_version=1):
        append_recipe(connection, caller, manifest.product, 1, Recipe())
    facts = manifest.model_dump(include={"product", "version", "preset", "target_yield", "training_dies"})
    facts |= {"tests": len(manifest.tests), "setup": asdict(manifest.setup), "trained_at": manifest.created_at}
    facts["earlier_products"] = manifest.options.after or None
    if insert_new(connection, models, **facts, sha256=sha256, created_by=caller.name):
        audit.record(connection, caller, "model.upload", manifest.product, version=manifest.version, sha256=sha256)


def _checked_and_warm(service: Service, product: str, version: str) -> StoredModel:
    with service.database.reading() as connection:
        stored, recipe = stored_model(connection, product, version), find_recipe(connection, product=product).recipe
    check_fits(recipe, service.bundles.load(stored))
    return stored


def _swap(connection: Connection, caller: Caller, model: StoredModel, rollback: bool) -> None:
    update_rows(connection, products, {"model_version": model.version}, name=model.product)
    insert_row(connection, activations, model_id=model.id, rollback=rollback, created_by=caller.name)
    action = "model.rollback" if rollback else "model.activate"
    audit.record(connection, caller, action, model.product, version=model.version)


def _versions(connection: Connection, scope: Scope = None, **equal: object) -> list[ModelVersion]:
    rows = model_rows(connection, scope, **equal)
    return [ModelVersion.of(row, active=row.version == row.model_version) for row in rows]
