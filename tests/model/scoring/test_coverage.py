from dataclasses import replace

import numpy as np
import pytest

from tests.quick import train_quickly
from waferscreen_model.scoring.coverage import count_gaps, digests
from waferscreen_model.scoring.model import Model
from waferscreen_model.scoring.results import Approvals, Decision


@pytest.mark.parametrize("share", [0.003, 0.08, 0.6, 1])
def test_a_die_that_lacks_a_test_is_unscored_however_many_share_the_gap(bundle, fab, share):
    model, wafer = Model.load(bundle), fab.lot("NEW", wafers=1, seed=7, fail_rate=0).wafers[0]
    lacking = np.arange(len(wafer)) < share * len(wafer)
    wafer.values[lacking, 7] = np.nan
    scores = model.score(wafer)
    np.testing.assert_array_equal(scores.decision == Decision.UNSCORED, lacking)
    assert wafer.tests[7] in scores.reason[0]
    assert np.isfinite(model.score(wafer, approvals=Approvals(dropped=(wafer.tests[7],))).score).all()


def test_gaps_like_trainings_are_scored_until_one_test_has_far_more(fab, tmp_path):
    model = Model.load(train_quickly(fab.lot("GAPS", wafers=5, seed=1, gap_rate=0.01).wafers, tmp_path))
    wafers = fab.lot("NEW", wafers=4, seed=5, gap_rate=0.01, fail_rate=0).wafers
    decisions = np.concatenate([model.score(wafer).decision for wafer in wafers])
    assert np.mean(decisions == Decision.UNSCORED) < 0.01
    assert np.mean(decisions == Decision.SCREEN) < 0.09
    alarmed = replace(wafers[0], values=wafers[0].values.copy(order="F"))
    alarmed.values[::5, 7] = np.nan
    assert (model.score(alarmed).decision[::5] == Decision.UNSCORED).all()


def test_gap_counts_and_digests_match_their_references():
    results = np.random.default_rng(0).choice(np.float32([np.nan, 0, -0.0, 1.5, 2]), (4, 300))
    tests, expected = np.array([True, False, True, True]), np.zeros(300, np.uint32)
    for bits in (np.nan_to_num(results) + 0).view(np.uint32):
        expected = (expected ^ bits ^ (bits >> 13)) * np.uint32(16777619)
    np.testing.assert_array_equal(count_gaps(results, tests), np.isnan(results[tests]).sum(axis=0))
    np.testing.assert_array_equal(digests(results), expected)
