import pytest

from waferscreen_model.errors import InputError
from waferscreen_model.programs import family_names, program_names


@pytest.mark.parametrize(
    ("tests", "expected"),
    [
        ([f"{name}__t{index}" for name in ("io_a", "io_b") for index in range(4)], ["io_a", "io_b"]),
        (
            [f"{base + i}:{name}_{i}" for base, name in ((100, "Leak"), (2300, "Idd")) for i in range(4)],
            ["1xx Leak", "23xx Idd"],
        ),
        ([f"{name}{index}" for name in ("vth", "idsat") for index in range(4)], ["vth", "idsat"]),
        ([f"V.{index}" for index in range(20)], ["V.0 to V.15", "V.16 to V.19"]),
    ],
)
def test_programs_are_guessed_from_names_or_numbers(tests, expected):
    assert list(dict.fromkeys(program_names(tests))) == expected


def test_a_pattern_overrides_the_guess():
    assert program_names(["a_hot", "b_cold", "c"], "_(.*)") == ("hot", "cold", "other")
    with pytest.raises(InputError, match="not a regular expression"):
        program_names(["a"], "(")


def test_a_family_is_one_pin_or_one_block_of_a_series():
    tests = ["10:cont:SDA", "20:leak:sda", "fmax_0", "fmax_1", "vmin_0", "vmin_1", "iih_0", "iih_1", "iih_2", "idd"]
    assert family_names(tests) == ("sda", "sda", *["0 of 2", "1 of 2"] * 2, "0 of 3", "1 of 3", "2 of 3", "idd")


def test_a_series_is_a_group_though_its_test_numbers_run_on():
    series = [name for name in ("iddq_nom", "iddq_high", "vmin") for _ in range(50)]
    tests = [f"{1000 + test}:{name}_{test % 50}" for test, name in enumerate(series)]
    assert program_names(tests, by_series=True) == tuple(series)
