"""A wafer map as a picture, laid out as the ink maps are."""

import io

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from waferscreen.outputs.inkmaps import DEFAULT_STYLE, WaferMap
from waferscreen.readers.dies import one_line
from waferscreen.screening.map_frame import unknown_sides
from waferscreen.screening.recipe import MapStyle, Side
from waferscreen_model.wafer import Indices, Setup

# From the palette of Okabe and Ito, which readers with any kind of colour blindness can tell apart.
COLOURS = {
    "pass": (190, 225, 210),
    "screen": (213, 94, 0),
    "fail": (70, 70, 70),
    "unscored": (240, 228, 66),
    "released": (0, 114, 178),
    "scrapped": (204, 121, 167),
}
_UNTESTED, _BACKGROUND, _INK = (232, 232, 232), (255, 255, 255), (0, 0, 0)
_LABELS = {"scrapped": "passed, held back"}  # By a scrap, an earlier test or an earlier insertion.
_MAP_PIXELS, _LARGEST_DIE_PIXELS, _MARGIN, _LEGEND_WIDTH, _LINE_HEIGHT = 720, 40, 48, 190, 26


def png(wafer: WaferMap, style: MapStyle = DEFAULT_STYLE) -> bytes:
    outcomes = _outcomes(wafer)
    dies = Image.fromarray(_pixels(wafer.grid(style).showing(outcomes).cells, wafer.setup))
    width = max(dies.width + _LEGEND_WIDTH, 520) + 2 * _MARGIN
    picture = Image.new("RGB", (width, max(dies.height, 8 * _LINE_HEIGHT) + 2 * _MARGIN), _BACKGROUND)
    picture.paste(dies, (_MARGIN, _MARGIN))
    draw = ImageDraw.Draw(picture)
    draw.font = ImageFont.load_default(15)
    title = f"{wafer.product}   lot {wafer.lot_key}   wafer {wafer.wf_key}   revision {wafer.revision}"
    draw.text((_MARGIN, 8), one_line(title), _INK)
    if unknown := unknown_sides(wafer.setup, style):
        draw.text((_MARGIN, picture.height - _LINE_HEIGHT), f"Not known, and assumed here: {', '.join(unknown)}", _INK)
    if flat := wafer.setup.flat or style.flat:
        _draw_flat(draw, flat, dies.width, dies.height)
    _draw_legend(draw, dies.width + 2 * _MARGIN, np.bincount(outcomes, minlength=len(COLOURS)).tolist())
    stream = io.BytesIO()
    picture.save(stream, "PNG")
    return stream.getvalue()


def _outcomes(wafer: WaferMap) -> Indices:
    """Each die's place in `COLOURS`."""
    passed, failed = wafer.decision == "pass", wafer.decision == "fail"
    conditions = {
        "fail": failed,
        "pass": passed & wafer.ships,
        "released": wafer.ships,
        "scrapped": passed,
        "screen": wafer.decision == "screen",
    }
    names = list(COLOURS)
    return np.select(list(conditions.values()), [names.index(name) for name in conditions], names.index("unscored"))


def _pixels(grid: Indices, setup: Setup) -> NDArray[np.uint8]:
    """Dies have their true shape where it is known, so that the wafer is round."""
    die_mm = np.array([setup.die_height_mm or 0, setup.die_width_mm or 0])
    shape = die_mm / die_mm.max() if (die_mm > 0).all() else np.ones(2)
    scale = min(_MAP_PIXELS / (shape * grid.shape).max(), _LARGEST_DIE_PIXELS)
    height, width = (max(round(side * scale), 1) for side in shape)
    palette = np.array([*COLOURS.values(), _UNTESTED, _BACKGROUND], dtype=np.uint8)
    pixels = palette[grid].repeat(height, 0).repeat(width, 1)
    if min(height, width) >= 5:
        pixels[::height] = pixels[:, ::width] = _BACKGROUND
    return pixels


def _draw_flat(draw: ImageDraw.ImageDraw, flat: Side, width: int, height: int) -> None:
    """A wedge beside the map that points at the flat or notch."""
    out_x, out_y = {"up": (0, -1), "right": (1, 0), "down": (0, 1), "left": (-1, 0)}[flat]
    x, y = _MARGIN + width / 2 + out_x * (width / 2 + 3), _MARGIN + height / 2 + out_y * (height / 2 + 3)
    base = [(x + 12 * out_x + across * out_y, y + 12 * out_y + across * out_x) for across in (-8, 8)]
    draw.polygon([(x, y), *base], _INK)


def _draw_legend(draw: ImageDraw.ImageDraw, left: int, counts: list[int]) -> None:
    shown = [(name, colour, count) for (name, colour), count in zip(COLOURS.items(), counts, strict=True) if count]
    for line, (name, colour, count) in enumerate(shown):
        top = _MARGIN + line * _LINE_HEIGHT
        draw.rectangle((left, top, left + 16, top + 16), colour)
        draw.text((left + 24, top), f"{_LABELS.get(name, name)}  {count:,}", _INK)
