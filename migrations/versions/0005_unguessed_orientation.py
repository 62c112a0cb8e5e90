"""Recipes no longer guess how a wafer lay. A product that has issued maps keeps the guess, since they are in use."""

from datetime import UTC, datetime

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"

GUESS = {"flat": "down", "x_grows": "right", "y_grows": "down"}


def upgrade() -> None:
    """Every stored recipe spells out the former defaults. Those that lose them do so as a new version."""
    connection, stored = op.get_bind(), sa.MetaData()
    stored.reflect(connection, only=["issued_maps", "products", "recipes", "wafers"])
    issued, products, recipes, wafers = (
        stored.tables[name] for name in ("issued_maps", "products", "recipes", "wafers")
    )
    in_use = sa.select(wafers.c.product).join(issued, issued.c.wafer_id == wafers.c.id)
    current = (recipes.c.product == products.c.name) & (recipes.c.version == products.c.recipe_version)
    for row in connection.execute(
        sa.select(recipes).join(products, current).where(products.c.name.not_in(in_use))
    ).all():
        if GUESS.items() <= row.recipe["maps"].items():
            recipe = row.recipe | {"maps": row.recipe["maps"] | dict.fromkeys(GUESS)}
            made = {"version": row.version + 1, "created_at": datetime.now(UTC), "created_by": "upgrade"}
            connection.execute(recipes.insert().values(product=row.product, recipe=recipe, format=row.format, **made))
            connection.execute(products.update().filter_by(name=row.product).values(recipe_version=row.version + 1))
