import io
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pydantic
import pytest
from PIL import Image

from waferscreen.outputs.inkmaps import WaferMap, e142, sinf
from waferscreen.outputs.picture import COLOURS, png
from waferscreen.screening.recipe import MapStyle
from waferscreen_model.errors import InputError, LimitError
from waferscreen_model.outline import including
from waferscreen_model.wafer import ABSENT, Setup, Wafer

# As seen on the prober: no turn or mirror of it looks the same.
SEEN = ["__ 01 E0", "01 F0 __", "E1 01 __", "E2 __ __"]
DIES = {
    "01": ("pass", True),
    "E0": ("screen", False),
    "F0": ("fail", False),
    "E1": ("unscored", False),
    "E2": ("pass", False),
}


def wafer_map(flat="down", x_grows="right", y_grows="down"):
    cells = [(x, y, code) for y, line in enumerate(SEEN) for x, code in enumerate(line.split()) if code != "__"]
    x, y, codes = map(np.array, zip(*cells, strict=True))
    decisions, ships = map(np.array, zip(*(DIES[code] for code in codes), strict=True))
    x, y = (x - 1 if x_grows == "right" else 7 - x), (y - 9 if y_grows == "down" else 1 - y)
    setup = Setup(
        "CHIP", flat=flat, x_grows=x_grows, y_grows=y_grows, die_width_mm=2.5, die_height_mm=3, wafer_diameter_mm=200
    )
    return WaferMap("demo", "L1", "07", x, y, ships, decisions, np.where(codes == "F0", 5, 1), setup, revision=3)


def sinf_rows(wafer, **style):
    lines = sinf(wafer, MapStyle(**style)).decode().splitlines()
    return [line.removeprefix("RowData:") for line in lines if line.startswith("RowData:")]


@pytest.mark.parametrize("y_grows", ["up", "down"])
@pytest.mark.parametrize("x_grows", ["left", "right"])
@pytest.mark.parametrize(
    ("flat", "fnloc", "orientation"), [("up", 0, 180), ("right", 90, 270), ("down", 180, 0), ("left", 270, 90)]
)
def test_asymmetric_wafer_is_the_right_way_round(flat, fnloc, orientation, x_grows, y_grows):
    wafer = wafer_map(flat, x_grows, y_grows)
    assert sinf(wafer).decode().splitlines() == [
        *f"DEVICE:CHIP LOT:L1 WAFER:07 FNLOC:{fnloc} ROWCT:4 COLCT:3 BCEQU:01 REFPX:2 REFPY:1".split(),
        *["DUTMS:mm", "XDIES:2.5", "YDIES:3"],
        *(f"RowData:{line}" for line in SEEN),
    ]
    document = ElementTree.fromstring(e142(wafer))
    assert document.find(".//{*}SubstrateMap").get("Orientation") == str(orientation)
    assert [row.text for row in document.findall(".//{*}BinCode")] == ["FF01E0", "01F0FF", "E101FF", "E2FFFF"]


def test_e142_counts_its_bins_and_picks_only_good_dies():
    document = ElementTree.fromstring(e142(wafer_map()))
    assert document.tag == "{urn:semi-org:xsd.E142-1.V1005.SubstrateMap}MapData"
    bins = {
        each.get("BinCode"): (each.get("BinCount"), each.get("Pick"))
        for each in document.findall(".//{*}BinDefinition")
    }
    assert bins == {"01": ("3", "true")} | dict.fromkeys(("E0", "E1", "E2", "F0"), ("1", "false"))
    assert document.findtext(".//{*}GoodDevices") == "3"
    assert document.find(".//{*}Layout[@LayoutId='grid']/{*}Dimension").attrib == {"X": "3", "Y": "4"}


def test_released_dies_are_good_but_a_tester_fail_never_is():
    wafer = wafer_map()
    assert sinf_rows(replace(wafer, ships=np.ones_like(wafer.ships))) == [
        "__ 01 01",
        "01 F0 __",
        "01 01 __",
        "01 __ __",
    ]


def test_style_sets_the_codes_and_the_axes_that_the_file_leaves_out():
    codes = {"good_bin": 0, "screen_bin": 0x20, "fail_bins": {5: 0x15}}
    rows = sinf_rows(replace(wafer_map(), setup=Setup(flat="up")), **codes, x_grows="right", y_grows="up")
    assert rows == ["E2 __ __", "E1 00 __", "00 15 __", "__ 00 20"]


@pytest.mark.parametrize(
    "style", [{"screen_bin": 10}, {"fail_bins": {2: 2}}, {"good_bin": 11}, {"fail_bin": 255}, {"pass_bins": {2: 11}}]
)
def test_code_that_a_prober_would_misread_is_refused(style):
    with pytest.raises(pydantic.ValidationError):
        MapStyle(**style)


@pytest.mark.parametrize("side", ["flat", "x_grows", "y_grows"])
def test_an_unknown_side_gives_a_picture_and_no_ink_map(side):
    wafer = wafer_map(**{side: None})
    assert png(wafer).startswith(b"\x89PNG")
    for write in (sinf, e142):
        with pytest.raises(InputError, match=f"maps.{side}"):
            write(wafer)


def test_pass_bins_keep_their_grades_but_never_make_a_bad_die_good():
    wafer = replace(wafer_map(), hard_bin=np.array([2, 2, 1, 2, 2, 1, 2]))
    style = MapStyle(pass_bins={2: 0x02})
    assert sinf_rows(wafer, pass_bins={2: 0x02}) == ["__ 02 E0", *SEEN[1:]] and b"BCEQU:01 02\n" in sinf(wafer, style)
    document = ElementTree.fromstring(e142(wafer, style))
    assert [each.get("BinCode") for each in document.findall(".//{*}BinDefinition[@Pick='true']")] == ["01", "02"]
    assert document.findtext(".//{*}GoodDevices") == "3"


def test_e142_names_the_product_and_the_wafers_size():
    document = ElementTree.fromstring(e142(wafer_map()))
    assert document.findtext(".//{*}Layout[@LayoutId='grid']/{*}ProductId") == "CHIP"
    assert document.find(".//{*}Layout[@LayoutId='wafer']/{*}DeviceSize").attrib == {"X": "200", "Y": "200"}


def only_dies(wafer, rows):
    names = ("die_x", "die_y", "ships", "decision", "hard_bin")
    return replace(wafer, **{name: getattr(wafer, name)[rows] for name in names})


@pytest.mark.parametrize(("x_grows", "y_grows"), [("right", "down"), ("left", "up")])
def test_partly_probed_wafer_keeps_the_grid_and_reference_die_of_training(x_grows, y_grows):
    whole = wafer_map("down", x_grows, y_grows)
    outline = including((), Wafer.of(np.empty((7, 0)), (), die_x=whole.die_x, die_y=whole.die_y))
    part = replace(only_dies(whole, [3, 5]), outline=outline)
    assert sinf(part).split(b"RowData")[0] == sinf(whole).split(b"RowData")[0]
    assert sinf_rows(part) == ["__ @@ @@", "@@ F0 __", "@@ 01 __", "@@ __ __"]
    document = ElementTree.fromstring(e142(part))
    assert document.find(".//{*}Coordinates").attrib == {"X": "1", "Y": "0"}
    assert document.find(".//{*}BinDefinition[@BinCode='FE']").get("Pick") == "false"
    assert document.findtext(".//{*}BinCode") == "FFFEFE"


def test_recipe_gives_the_grid_in_place_of_training():
    part = replace(only_dies(wafer_map(), [3, 5]), outline=((40, 40, 50),))
    style = {"x_range": (-1, 1), "y_range": (-9, -6), "reference_die": (-1, -8)}
    assert sinf_rows(part, **style) == ["__ __ __", "@@ F0 __", "__ 01 __", "__ __ __"]
    assert b"REFPX:1\nREFPY:2\n" in sinf(part, MapStyle(**style))
    with pytest.raises(pydantic.ValidationError, match="reference_die"):
        MapStyle(x_range=(0, 1), y_range=(0, 1))


def test_position_shared_by_two_dies_is_good_only_if_both_ship():
    wafer = wafer_map()
    assert sinf_rows(replace(wafer, die_x=0 * wafer.die_x, die_y=0 * wafer.die_y)) != ["01"]


def test_ids_cannot_add_lines_or_markup():
    wafer = replace(wafer_map(), lot_key="L\nRowData:01\x01", wf_key='"><BinCode>')
    assert sinf_rows(wafer) == SEEN
    assert ElementTree.fromstring(e142(wafer)).find(".//{*}Substrate").get("SubstrateId") == wafer.wf_key


@pytest.mark.parametrize(("x", "error"), [(ABSENT, InputError), (2**30, LimitError)])
def test_dies_that_fit_no_grid_are_refused(x, error):
    wafer = wafer_map()
    wafer.die_x[0] = x
    with pytest.raises(error):
        sinf(wafer)


def test_picture_is_laid_out_as_the_maps_are():
    picture = Image.open(io.BytesIO(png(wafer_map(x_grows="left", y_grows="up"))))
    names = {"01": "pass", "E0": "screen", "F0": "fail", "E1": "unscored", "E2": "scrapped"}
    for y, line in enumerate(SEEN):
        for x, code in enumerate(line.split()):
            assert picture.getpixel((64 + 33 * x, 68 + 40 * y)) == COLOURS.get(names.get(code), (255, 255, 255))
