"""Finds a wafer at its earlier insertions, as it stands there now or as a revision saw it."""

import hashlib
from collections.abc import Collection, Sequence

import sqlalchemy as sa

from waferscreen.screening.links import Insertion, earlier_products
from waferscreen.screening.recipe import Recipe
from waferscreen.store.database import Connection, Row
from waferscreen.store.history import SUBLOT, Link, Seen, StoredEarlier, WaferKey, load_dispositions, load_revision
from waferscreen.store.products import StoredModel, current_methods
from waferscreen.store.tables import lots, revisions, wafers

_HAS_IDS = (wafers.c.population == "") | wafers.c.population.startswith(SUBLOT)


class Flow:
    """The products as they are set up now, within one transaction."""

    def __init__(self, connection: Connection) -> None:
        self._connection, self._methods = connection, current_methods(connection)

    def earlier(self, model: StoredModel, recipe: Recipe, key: WaferKey) -> tuple[StoredEarlier, ...]:
        """For a wafer with this model and recipe. An insertion on trial is there only if the model needs it."""
        flow = {name: _insertion(one.model, one.recipe.recipe) for name, one in self._methods.items()}
        flow[model.product], found = _insertion(model, recipe), []
        has_ids = not key.match.population and bool(key.wf_key or recipe.unique_part_ids)
        for other, awaited in earlier_products(model.product, flow, has_ids).items():
            seen = [_seen(self._connection, row) for row in self._wafers(other, key.match)] if has_ids else []
            [stored] = load_earlier(self._connection, [Link(other, awaited, tuple(seen))])
            if other in model.after or ((seen or awaited) and not self._is_on_trial(stored)):
                found.append(stored)
        return tuple(found)

    def _wafers(self, product: str, key: WaferKey) -> Sequence[Row]:
        """Packaged parts may come from any wafer of their lot."""
        query = wafers.select().filter_by(product=product, lot_match=key.lot_key).order_by(wafers.c.id)
        query = query.filter_by(wf_match=key.wf_key) if key.wf_key else query
        return self._connection.execute(query.where(_HAS_IDS, wafers.c.status != "withdrawn")).all()

    def _is_on_trial(self, stored: StoredEarlier) -> bool:
        if stored.wafers:
            return all(revision.summary.advisory_only for revision, _ in stored.wafers)
        return stored.link.product in self._methods and self._methods[stored.link.product].recipe.recipe.advisory_only


def load_earlier(connection: Connection, links: Sequence[Link]) -> tuple[StoredEarlier, ...]:
    def load(link: Link) -> StoredEarlier:
        found = [load_revision(connection, seen.wafer_id, seen.revision) for seen in link.wafers]
        made = [
            load_dispositions(connection, seen.wafer_id, seen.revision)[: seen.dispositions] for seen in link.wafers
        ]
        return StoredEarlier(link, [(one, one.own_shipping(its)) for one, its in zip(found, made, strict=True)])

    return tuple(map(load, links))


def wafer_key(connection: Connection, wafer_id: int) -> WaferKey:
    return WaferKey(*connection.execute(sa.select(*wafers.c[WaferKey._fields]).filter_by(id=wafer_id)).one())


def namesakes(connection: Connection, wafer_ids: Collection[int]) -> Sequence[Row]:
    """The wafers of other products that could be these at a later insertion."""
    own = wafers.alias()
    same_names = (own.c.lot_match == wafers.c.lot_match) & (
        (own.c.wf_match == wafers.c.wf_match) | (wafers.c.wf_match == "")
    )
    query = wafers.select().join(own, same_names & (own.c.product != wafers.c.product)).distinct()
    query = query.where(own.c.id.in_(wafer_ids), _HAS_IDS, wafers.c.status != "withdrawn")
    return connection.execute(query.order_by(wafers.c.id)).all()


def lots_with_links(connection: Connection, **equal: str) -> Sequence[Row]:
    """Those in which a wafer was ever screened with regard to another insertion."""
    linked = sa.select(wafers.c.id).join(revisions).where(wafers.c.lot_id == lots.c.id, revisions.c.links.is_not(None))
    return connection.execute(lots.select().filter_by(**equal).where(linked.exists())).all()


def _insertion(model: StoredModel, recipe: Recipe) -> Insertion:
    return Insertion(model.setup, model.after, recipe.follows)


def _seen(connection: Connection, wafer: Row) -> Seen:
    revision, made = load_revision(connection, wafer.id), load_dispositions(connection, wafer.id, wafer.revision)
    own, pieces = revision.own_shipping(made), [piece.number for piece in revision.pieces]
    facts = (wafer.id, pieces, revision.summary.advisory_only, own.status, own.cleared.tobytes())
    return Seen(wafer.id, revision.number, len(made), hashlib.sha256(repr(facts).encode()).hexdigest()[:16])
