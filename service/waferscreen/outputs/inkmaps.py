"""The maps that tell a prober or an assembly house which dies to pick: SINF and SEMI E142."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from waferscreen.readers.dies import one_line
from waferscreen.screening.map_frame import ProductGrid, as_drawn, unknown_sides
from waferscreen.screening.recipe import MapStyle
from waferscreen.screening.result_table import decided, integers
from waferscreen.screening.shipping import WITHDRAWN
from waferscreen_model.errors import InputError, LimitError
from waferscreen_model.outline import Outline
from waferscreen_model.wafer import ABSENT, Indices, Ints, Mask, Setup

UNTESTED, NO_DIE = -2, -1
_FLAT_DEGREES: dict[str | None, int] = {"up": 0, "right": 90, "down": 180, "left": 270}
_MOST_POSITIONS = 16_000_000
_E142_NAMESPACE = "urn:semi-org:xsd.E142-1.V1005.SubstrateMap"
_E142_UNTESTED, _E142_NO_DIE = "FE", "FF"


DEFAULT_STYLE = MapStyle()


@dataclass(frozen=True, eq=False)
class Grid:
    cells: Indices
    """(rows, columns), top row first as the wafer lay on the prober; `UNTESTED` or `NO_DIE` where it has no result."""
    reference_row: int
    reference_column: int

    def showing(self, by_die: Indices) -> Self:
        return replace(self, cells=np.where(self.cells < 0, self.cells, by_die[self.cells.clip(0)]))


@dataclass(frozen=True, eq=False)
class WaferMap:
    product: str
    lot_key: str
    wf_key: str
    die_x: Ints
    die_y: Ints
    ships: Mask
    decision: NDArray[Any]
    """`pass`, `screen`, `fail` or `unscored`."""
    hard_bin: Ints
    setup: Setup
    revision: int = 1
    outline: Outline = ()
    """Of the product's training wafers."""

    @classmethod
    def of(cls, product: str, results: pa.Table, ships: Mask, setup: Setup, revision: int, outline: Outline) -> Self:
        """From one wafer's result table."""
        lot_key, wf_key = (results[name][0].as_py() for name in ("lot_key", "wf_key"))
        standing = ~decided(results, WITHDRAWN)
        results, ships = results.select(["die_x", "die_y", "hard_bin", "decision"]).filter(standing), ships[standing]
        x, y, hard_bin = (integers(results, name) for name in ("die_x", "die_y", "hard_bin"))
        decision = results["decision"].to_numpy()
        return cls(product, lot_key, wf_key, x, y, ships, decision, hard_bin, setup, revision, outline)

    def grid(self, style: MapStyle) -> Grid:
        """With the row of the die at each position."""
        if not len(self.die_x) or (self.die_x == ABSENT).any() or (self.die_y == ABSENT).any():
            raise InputError(f"Lot {self.lot_key!r}, wafer {self.wf_key!r} has parts with no coordinates, so no map.")
        product, own = ProductGrid.of(style, self.outline), np.array([self.die_x, self.die_y], np.intp)
        parts = [own, product.dies, product.reference, product.corners]
        tested, usual, named, _ = places = _as_it_lay(parts, as_drawn(self.setup, style))
        height, width = (np.hstack(places).max(axis=1) + 1).tolist()
        if height * width > _MOST_POSITIONS:
            raise LimitError(
                f"Wafer {self.wf_key!r} spans {width:,} by {height:,} positions, more than a map's limit of "
                f"{_MOST_POSITIONS:,}; die_x and die_y must count dies, not distance."
            )
        cells = np.where(_inside(np.hstack([tested, usual, named]), (height, width)), UNTESTED, NO_DIE)
        # Dies with no wafer id can share a position. It is good only if all of them ship.
        for dies in (np.flatnonzero(self.ships), np.flatnonzero(~self.ships)):
            cells[*tested[:, dies]] = dies
        rows, columns = next(part for part in (named, usual, tested) if part.size)
        return Grid(cells, int(rows.min()), int(columns[rows == rows.min()].min()))

    def codes(self, style: MapStyle) -> Grid:
        """With each die's bin code."""
        if unknown := unknown_sides(self.setup, style):
            raise InputError(f"Wafer {self.wf_key!r} has no ink map until the recipe sets maps.{unknown[0]}.")
        fail, good = self._by_bin(style.fail_bins, style.fail_bin), self._by_bin(style.pass_bins, style.good_bin)
        codes = np.select(
            [self.decision == "fail", self.ships, self.decision == "screen", self.decision == "unscored"],
            [fail, good, style.screen_bin, style.unscored_bin],
            default=style.scrap_bin,
        )
        return self.grid(style).showing(codes)

    def _by_bin(self, own_codes: Mapping[int, int], default: int) -> Indices:
        codes = np.full(len(self.ships), default)
        for hard_bin, code in own_codes.items():
            codes[self.hard_bin == hard_bin] = code
        return codes


def sinf(wafer: WaferMap, style: MapStyle = DEFAULT_STYLE) -> bytes:
    grid = wafer.codes(style)
    header = {
        "DEVICE": wafer.setup.part_type or wafer.product,
        "LOT": wafer.lot_key,
        "WAFER": wafer.wf_key,
        "FNLOC": _FLAT_DEGREES[as_drawn(wafer.setup, style).flat],
        "ROWCT": grid.cells.shape[0],
        "COLCT": grid.cells.shape[1],
        "BCEQU": " ".join(f"{code:02X}" for code in style.good_codes),
        "REFPX": grid.reference_column + 1,
        "REFPY": grid.reference_row + 1,
        "DUTMS": "mm",
        "XDIES": f"{wafer.setup.die_width_mm or 0:g}",
        "YDIES": f"{wafer.setup.die_height_mm or 0:g}",
    }
    lines = [f"{key}:{one_line(str(value))}" for key, value in header.items()]
    lines += [f"RowData:{line}" for line in _hex_rows(grid.cells, untested="@@", no_die="__", separator=" ")]
    return "".join(f"{line}\n" for line in lines).encode()


def e142(wafer: WaferMap, style: MapStyle = DEFAULT_STYLE) -> bytes:
    grid = wafer.codes(style)
    substrate_ids = {"SubstrateType": "Wafer", "SubstrateId": one_line(wafer.wf_key)}
    root = Element("MapData", xmlns=_E142_NAMESPACE)
    _add_layouts(root, grid.cells, wafer)
    substrate = SubElement(SubElement(root, "Substrates"), "Substrate", substrate_ids)
    SubElement(substrate, "LotId").text = one_line(wafer.lot_key)
    SubElement(substrate, "GoodDevices").text = str(np.isin(grid.cells, style.good_codes).sum())
    substrate_map = SubElement(
        SubElement(root, "SubstrateMaps"),
        "SubstrateMap",
        substrate_ids,
        LayoutSpecifier="wafer/grid",
        Orientation=str((_FLAT_DEGREES[as_drawn(wafer.setup, style).flat] + 180) % 360),
        OriginLocation="UpperLeft",
        AxisDirection="DownRight",
    )
    overlay = SubElement(substrate_map, "Overlay", MapName="SortGrade", MapVersion=str(wafer.revision))
    reference = SubElement(SubElement(overlay, "ReferenceDevices"), "ReferenceDevice")
    SubElement(reference, "Coordinates", X=str(grid.reference_column), Y=str(grid.reference_row))
    _add_bin_codes(overlay, grid.cells, style)
    indent(root)
    document: bytes = tostring(root, encoding="utf-8", xml_declaration=True)
    return document + b"\n"


def _as_it_lay(parts: list[Indices], setup: Setup) -> list[Indices]:
    """From x and y to the row and column, counted from the top left of all `parts` together."""
    signs = np.array([[1 if setup.y_grows == "down" else -1], [1 if setup.x_grows == "right" else -1]])
    turned = [part[::-1] * signs for part in parts]
    corner = np.hstack(turned).min(axis=1, keepdims=True)
    return [part - corner for part in turned]


def _inside(places: Indices, shape: tuple[int, int]) -> Mask:
    """These rows and columns, and every position between two of them."""
    inside = np.zeros(shape, np.bool_)
    inside[*places] = True
    for axis in (1, 0):
        after, before = (np.logical_or.accumulate(side, axis) for side in (inside, np.flip(inside, axis)))
        inside = after & np.flip(before, axis)
    return inside


def _hex_rows(codes: Indices, untested: str, no_die: str, separator: str) -> list[str]:
    words = np.array([*(f"{code:02X}" for code in range(256)), untested, no_die], dtype=object)
    return [separator.join(words[row]) for row in codes]


def _add_layouts(root: Element, codes: Indices, wafer: WaferMap) -> None:
    layouts, setup = SubElement(root, "Layouts"), wafer.setup
    whole = SubElement(layouts, "Layout", LayoutId="wafer", DefaultUnits="mm", TopLevel="true")
    SubElement(whole, "Dimension", X="1", Y="1")
    if diameter := setup.wafer_diameter_mm:
        SubElement(whole, "DeviceSize", X=f"{diameter:g}", Y=f"{diameter:g}")
    SubElement(SubElement(whole, "ChildLayouts"), "ChildLayout", LayoutId="grid")
    grid = SubElement(layouts, "Layout", LayoutId="grid", DefaultUnits="mm")
    SubElement(grid, "Dimension", X=str(codes.shape[1]), Y=str(codes.shape[0]))
    if setup.die_width_mm and setup.die_height_mm:
        SubElement(grid, "StepSize", X=f"{setup.die_width_mm:g}", Y=f"{setup.die_height_mm:g}")
    SubElement(grid, "ProductId").text = one_line(setup.part_type or wafer.product)


def _add_bin_codes(overlay: Element, codes: Indices, style: MapStyle) -> None:
    bin_map = SubElement(overlay, "BinCodeMap", BinType="HexaDecimal", NullBin=_E142_NO_DIE)
    definitions = SubElement(bin_map, "BinDefinitions")
    for code, count in zip(*np.unique(codes[codes != NO_DIE], return_counts=True), strict=True):
        SubElement(
            definitions,
            "BinDefinition",
            BinCode=_E142_UNTESTED if code == UNTESTED else f"{code:02X}",
            BinCount=str(count),
            BinQuality="Pass" if code in style.good_codes else "Fail",
            BinDescription="Not tested" if code == UNTESTED else style.describe(int(code)),
            Pick="true" if code in style.good_codes else "false",
        )
    for line in _hex_rows(codes, _E142_UNTESTED, _E142_NO_DIE, separator=""):
        SubElement(bin_map, "BinCode").text = line
