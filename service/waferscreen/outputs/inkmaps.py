"""The maps that tell a prober or an assembly house which dies to pick: SINF and SEMI E142."""

from dataclasses import dataclass
from typing import Any, Self
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from waferscreen.readers.dies import one_line
from waferscreen.screening.recipe import MapStyle, Side
from waferscreen.screening.result_table import decided, integers
from waferscreen.screening.shipping import WITHDRAWN
from waferscreen_model.errors import InputError, LimitError
from waferscreen_model.wafer import ABSENT, Indices, Ints, Mask, Setup

NO_DIE = -1
_FLAT_DEGREES = {"up": 0, "right": 90, "down": 180, "left": 270}
_MOST_POSITIONS = 16_000_000
_E142_NAMESPACE = "urn:semi-org:xsd.E142-1.V1005.SubstrateMap"
_E142_NO_DIE = "FF"


DEFAULT_STYLE = MapStyle()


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

    @classmethod
    def of(cls, product: str, results: pa.Table, ships: Mask, setup: Setup, revision: int) -> Self:
        """From one wafer's result table."""
        lot_key, wf_key = (results[name][0].as_py() for name in ("lot_key", "wf_key"))
        standing = ~decided(results, WITHDRAWN)
        results, ships = results.select(["die_x", "die_y", "hard_bin", "decision"]).filter(standing), ships[standing]
        x, y, hard_bin = (integers(results, name) for name in ("die_x", "die_y", "hard_bin"))
        return cls(product, lot_key, wf_key, x, y, ships, results["decision"].to_numpy(), hard_bin, setup, revision)

    def flat(self, style: MapStyle) -> Side:
        return self.setup.flat or style.flat

    def grid(self, style: MapStyle) -> Indices:
        """(rows, columns), top row first as the wafer lay on the prober: the die at each position, or `NO_DIE`."""
        if not len(self.die_x) or (self.die_x == ABSENT).any() or (self.die_y == ABSENT).any():
            raise InputError(f"Lot {self.lot_key!r}, wafer {self.wf_key!r} has parts with no coordinates, so no map.")
        columns = _from_edge(self.die_x, ascending=(self.setup.x_grows or style.x_grows) == "right")
        rows = _from_edge(self.die_y, ascending=(self.setup.y_grows or style.y_grows) == "down")
        shape = int(rows.max()) + 1, int(columns.max()) + 1
        if shape[0] * shape[1] > _MOST_POSITIONS:
            raise LimitError(
                f"Wafer {self.wf_key!r} spans {shape[1]:,} by {shape[0]:,} positions, more than a map's limit of "
                f"{_MOST_POSITIONS:,}; die_x and die_y must count dies, not distance."
            )
        grid = np.full(shape, NO_DIE, dtype=np.intp)
        # Dies with no wafer id can share a position. It is good only if all of them ship.
        for dies in (np.flatnonzero(self.ships), np.flatnonzero(~self.ships)):
            grid[rows[dies], columns[dies]] = dies
        return grid

    def codes(self, style: MapStyle) -> Indices:
        """The grid with each die's bin code."""
        fail_codes = np.full(len(self.ships), style.fail_bin)
        for hard_bin, code in style.fail_bins.items():
            fail_codes[self.hard_bin == hard_bin] = code
        codes = np.select(
            [self.decision == "fail", self.ships, self.decision == "screen", self.decision == "unscored"],
            [fail_codes, style.good_bin, style.screen_bin, style.unscored_bin],
            default=style.scrap_bin,
        )
        grid = self.grid(style)
        return np.where(grid == NO_DIE, NO_DIE, codes[grid])


def sinf(wafer: WaferMap, style: MapStyle = DEFAULT_STYLE) -> bytes:
    codes = wafer.codes(style)
    row, column = _reference_die(codes)
    header = {
        "DEVICE": wafer.setup.part_type or wafer.product,
        "LOT": wafer.lot_key,
        "WAFER": wafer.wf_key,
        "FNLOC": _FLAT_DEGREES[wafer.flat(style)],
        "ROWCT": codes.shape[0],
        "COLCT": codes.shape[1],
        "BCEQU": f"{style.good_bin:02X}",
        "REFPX": column + 1,
        "REFPY": row + 1,
        "DUTMS": "mm",
        "XDIES": f"{wafer.setup.die_width_mm or 0:g}",
        "YDIES": f"{wafer.setup.die_height_mm or 0:g}",
    }
    lines = [f"{key}:{one_line(str(value))}" for key, value in header.items()]
    lines += [f"RowData:{line}" for line in _hex_rows(codes, no_die="__", separator=" ")]
    return "".join(f"{line}\n" for line in lines).encode()


def e142(wafer: WaferMap, style: MapStyle = DEFAULT_STYLE) -> bytes:
    codes = wafer.codes(style)
    substrate_ids = {"SubstrateType": "Wafer", "SubstrateId": one_line(wafer.wf_key)}
    root = Element("MapData", xmlns=_E142_NAMESPACE)
    _add_layouts(root, codes, wafer.setup)
    substrate = SubElement(SubElement(root, "Substrates"), "Substrate", substrate_ids)
    SubElement(substrate, "LotId").text = one_line(wafer.lot_key)
    SubElement(substrate, "GoodDevices").text = str((codes == style.good_bin).sum())
    substrate_map = SubElement(
        SubElement(root, "SubstrateMaps"),
        "SubstrateMap",
        substrate_ids,
        LayoutSpecifier="wafer/grid",
        Orientation=str((_FLAT_DEGREES[wafer.flat(style)] + 180) % 360),
        OriginLocation="UpperLeft",
        AxisDirection="DownRight",
    )
    overlay = SubElement(substrate_map, "Overlay", MapName="SortGrade", MapVersion=str(wafer.revision))
    row, column = _reference_die(codes)
    reference = SubElement(SubElement(overlay, "ReferenceDevices"), "ReferenceDevice")
    SubElement(reference, "Coordinates", X=str(column), Y=str(row))
    _add_bin_codes(overlay, codes, style)
    indent(root)
    document: bytes = tostring(root, encoding="utf-8", xml_declaration=True)
    return document + b"\n"


def _from_edge(coordinates: Ints, ascending: bool) -> Indices:
    wide = coordinates.astype(np.intp)
    return np.asarray(wide - wide.min() if ascending else wide.max() - wide)


def _reference_die(codes: Indices) -> tuple[int, int]:
    """The leftmost die of the top row."""
    return 0, int(np.argmax(codes[0] != NO_DIE))


def _hex_rows(codes: Indices, no_die: str, separator: str) -> list[str]:
    words = np.array([*(f"{code:02X}" for code in range(256)), no_die], dtype=object)
    return [separator.join(words[row]) for row in codes]


def _add_layouts(root: Element, codes: Indices, setup: Setup) -> None:
    layouts = SubElement(root, "Layouts")
    whole = SubElement(layouts, "Layout", LayoutId="wafer", DefaultUnits="mm", TopLevel="true")
    SubElement(whole, "Dimension", X="1", Y="1")
    SubElement(SubElement(whole, "ChildLayouts"), "ChildLayout", LayoutId="grid")
    grid = SubElement(layouts, "Layout", LayoutId="grid", DefaultUnits="mm")
    SubElement(grid, "Dimension", X=str(codes.shape[1]), Y=str(codes.shape[0]))
    if setup.die_width_mm and setup.die_height_mm:
        SubElement(grid, "StepSize", X=f"{setup.die_width_mm:g}", Y=f"{setup.die_height_mm:g}")


def _add_bin_codes(overlay: Element, codes: Indices, style: MapStyle) -> None:
    bin_map = SubElement(overlay, "BinCodeMap", BinType="HexaDecimal", NullBin=_E142_NO_DIE)
    definitions = SubElement(bin_map, "BinDefinitions")
    for code, count in zip(*np.unique(codes[codes != NO_DIE], return_counts=True), strict=True):
        SubElement(
            definitions,
            "BinDefinition",
            BinCode=f"{code:02X}",
            BinCount=str(count),
            BinQuality="Pass" if code == style.good_bin else "Fail",
            BinDescription=style.describe(int(code)),
            Pick="true" if code == style.good_bin else "false",
        )
    for line in _hex_rows(codes, no_die=_E142_NO_DIE, separator=""):
        SubElement(bin_map, "BinCode").text = line
