from string import ascii_lowercase, ascii_uppercase

import pytest

from tests.service.readers.stdf_files import Stdf
from tests.service.readers.table_files import rows


def as_stdf(parts):
    file = Stdf().wir()
    for value, (x, y, part_id, site) in enumerate(parts):
        file.die(x, y, [value], part_id=part_id, site=site)
    return file.closed()


def as_table(parts, names="a", test=""):
    lines = (f"L,1,{x},{y},{part_id},{site},{test}{value}\n" for value, (x, y, part_id, site) in enumerate(parts))
    return f"lot,wafer,x,y,part_id,site,{names}\n" + "".join(lines)


def as_long_table(parts):
    return as_table(parts, "test,value", "a,")


def at(x, y, ids, site=1):
    return [(x, y, part_id, site) for part_id in ids]


WAFER = [(x, y, "", 1) for x in (4, 5) for y in (7, 8)]
CASES = {
    "far away": (at(-30000, -30000, "12"), 2, 0),
    "one part far away": (at(32767, 32767, "1"), 1, 0),
    "zeros": (at(0, 0, "12"), 2, 0),
    "any one position": (at(1, 1, "1234"), 4, 0),
    "a position for each site": (at(0, 1, ascii_lowercase, site=1) + at(1, 0, ascii_uppercase, site=2), 52, 0),
    "beside a wafer": (WAFER + at(-1, -1, "12"), 6, 4),
    "a retest under a new part number": (at(5, 7, "12345"), 1, 1),
    "one part tested often": (at(0, 0, "11111"), 1, 1),
    "a retest of the middle die": ([(0, 1, "9", 1), *at(0, 0, "12345")], 2, 2),
}


@pytest.mark.parametrize("write", [as_stdf, as_table, as_long_table])
@pytest.mark.parametrize(("parts", "dies", "located"), CASES.values(), ids=CASES)
def test_only_real_coordinates_merge_rows(wafers_in, write, parts, dies, located):
    (wafer,) = wafers_in(write(parts))
    assert (len(wafer), wafer.located.sum()) == (dies, located)


@pytest.mark.parametrize("write", [as_stdf, as_table, as_long_table])
def test_parts_with_neither_ids_nor_real_coordinates_stay_apart(wafers_in, write):
    assert rows(wafers_in(write(at(0, 0, [""] * 3)))[0]) == [[0], [1], [2]]
