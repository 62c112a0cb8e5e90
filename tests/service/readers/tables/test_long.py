import math

import pytest

from tests.service.readers.table_files import by_position, parquet
from waferscreen_model.errors import InputError
from waferscreen_model.wafer import Spec


def test_long_table_is_turned_with_its_units_limits_and_verdicts(wafers_in):
    first, second = wafers_in(
        "LOT_ID,WAFER_ID,X,Y,TEST_NUM,TEST_NAME,RESULT,UNITS,LO_LIMIT,HI_LIMIT,PASS_FAIL\n"
        "A,01,1,1,10,iddq,4,uA,0,9,P\nA,01,2,1,10,iddq,12,uA,0,9,F\nA,02,1,1,10,iddq,5,uA,0,9,P\n"
        "A,01,1,1,20,vmin,1.5,V,1,2,P\nA,01,2,1,20,vmin,1.25,V,1,2,P\n"
    )
    assert by_position(first) == {
        (1, 1): ({"10:iddq": 4, "20:vmin": 1.5}, True),
        (2, 1): ({"10:iddq": 12, "20:vmin": 1.25}, False),
    }
    assert (second.wf_key, by_position(second)) == ("02", {(1, 1): ({"10:iddq": 5}, True)})
    assert first.specs["20:vmin"] == Spec("V", 1, 2)


@pytest.mark.parametrize(
    ("tests", "times", "expected"),
    [
        ("abcab", [None] * 5, {"a": 3, "b": 4}),
        ("aabc", [None] * 4, {"a": 1, "b": 2, "c": 3}),
        ("aabb", [None] * 4, {"a": 1, "b": 3}),
        ("abb", [None] * 3, {"a": 0, "b": 2}),
        ("abc", [1, 2, 3], {"a": 0, "b": 1, "c": 2}),
        ("bacba", [2, 2, 1, 1, 1], {"b": 0, "a": 1}),
    ],
)
def test_only_the_last_attempt_counts(wafers_in, tests, times, expected):
    ids = {name: [1] * len(tests) for name in ("wafer", "x", "y")}
    (wafer,) = wafers_in(parquet(ids | {"tested_at": times, "test": list(tests), "value": list(range(len(tests)))}))
    assert by_position(wafer) == {(1, 1): (expected, True)}


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ("wafer,test,value\n1,a,1\n", "line 2 has no coordinates or part id"),
        ("part_id,test,value\n1,a,1\n2,a,open\n", "line 3, column 'value': 'open'"),
        ("part_id,test,value\n1,,1\n", "names no test"),
        ("part_id,test,value,unit\n1,a,1,A\n2,a,1000,mA\n", "'mA' is not the unit"),
    ],
)
def test_unclear_long_table_is_refused(wafers_in, table, cause):
    with pytest.raises(InputError, match=cause):
        wafers_in(table)


def test_limit_that_differs_from_die_to_die_is_not_the_tests(wafers_in):
    spec = wafers_in("x,y,test,value,low,high\n1,2,a,1,0,2\n1,3,a,3,0,4\n")[0].specs["a"]
    assert spec.low == 0 and math.isnan(spec.high)
