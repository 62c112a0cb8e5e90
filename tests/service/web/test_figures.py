import pytest

from waferscreen.web.figures import NOTHING, share, side_by_side


@pytest.mark.parametrize(
    ("part", "whole", "text"),
    [(0, 9, "0.0%"), (1, 20, "5.0%"), (1, 50_000, "0.002%"), (49_999, 50_000, "99.998%"), (0, 0, NOTHING)],
)
def test_a_share_never_rounds_a_loss_away(part, whole, text):
    assert share(part, whole) == text


@pytest.mark.parametrize(
    ("reading", "texts"),
    [
        ((6.7136e7, 6.7725e7, "Hz"), ("67.136", "67.725", "MHz")),
        ((1.200013, 1.200002, "V"), ("1.200013", "1.200002", "V")),
        ((0.0, 2e-9, "A"), ("0", "2", "nA")),
        ((2500.0, None, "mV"), ("2500", NOTHING, "mV")),
        ((3.4e38, 1.0, "V"), ("3.4e+38", "1", "V")),
    ],
)
def test_measured_and_expected_share_a_unit_and_differ_visibly(reading, texts):
    assert side_by_side(*reading) == texts
