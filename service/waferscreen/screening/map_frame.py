"""What an ink map needs beside the decisions: which way round the wafer lay, and the product's grid."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from waferscreen.attempts.log import ORIENTATION
from waferscreen.screening.recipe import MapStyle
from waferscreen_model.outline import Outline, row_ends
from waferscreen_model.wafer import Indices, Setup, Wafer

_ASSUMED = Setup(flat="down", x_grows="right", y_grows="down")


def as_drawn(setup: Setup, style: MapStyle) -> Setup:
    """The file's orientation, or else the recipe's. What neither gives is assumed, which will do only for a picture."""
    sides = {name: getattr(setup, name) or getattr(style, name) or getattr(_ASSUMED, name) for name in ORIENTATION}
    return replace(setup, **sides)


def unknown_sides(setup: Setup, style: MapStyle) -> list[str]:
    return [name for name in ORIENTATION if not (getattr(setup, name) or getattr(style, name))]


@dataclass(frozen=True, eq=False)
class ProductGrid:
    """Each array is (2, positions), of x and y, and is empty where neither the recipe nor training gives it."""

    corners: Indices
    dies: Indices
    """Those at the ends of the rows."""
    reference: Indices

    @classmethod
    def of(cls, style: MapStyle, outline: Outline) -> Self:
        dies, reference = row_ends(outline), np.array(style.reference_die or (), np.intp).reshape(2, -1)
        grid = cls(np.array([style.x_range, style.y_range]) if style.x_range else dies, dies, reference)
        # A recipe whose grid leaves out training dies was written for other coordinates than theirs.
        return grid if grid.covers(dies) else replace(grid, dies=dies[:, :0])

    def covers(self, positions: Indices) -> bool:
        if not self.corners.size:
            return True
        low, high = self.corners.min(axis=1, keepdims=True), self.corners.max(axis=1, keepdims=True)
        return bool(((low <= positions) & (positions <= high)).all())


def why_unmappable(dies: Wafer, style: MapStyle, outline: Outline) -> list[str]:
    """What an ink map of these dies would have to guess. Packaged parts need none."""
    if not dies.located.all():
        return []
    reasons, grid = [], ProductGrid.of(style, outline)
    if unknown := unknown_sides(dies.setup, style):
        reasons.append(
            "Neither the wafer's files nor the recipe say how it lay on the prober. "
            f"Set {', '.join(f'maps.{name}' for name in unknown)} in the recipe, and score the wafer again."
        )
    if not grid.covers(np.hstack([[dies.die_x, dies.die_y], grid.reference])):
        (left, top), (right, bottom) = grid.corners.min(axis=1), grid.corners.max(axis=1)
        reasons.append(
            f"A die or the reference die lies outside the product's grid of x {left} to {right} and y {top} to "
            f"{bottom}. Check the prober's origin, or set maps.x_range, maps.y_range and maps.reference_die in the "
            "recipe, and score the wafer again."
        )
    return reasons
