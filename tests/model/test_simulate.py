import numpy as np
import pytest
from scipy import stats

from waferscreen_model.errors import InputError
from waferscreen_model.simulate import DEFAULT_KINDS, Fab

FAB = Fab(tests=120, dies=500, seed=3)


def test_a_lot_depends_only_on_its_key_and_seeds():
    first = FAB.lot("A", 2).wafers[1].values
    assert np.array_equal(first, Fab(tests=120, dies=500, seed=3).lot("A", 3).wafers[1].values)
    assert not np.array_equal(first, FAB.lot("B", 2).wafers[1].values)
    assert not np.array_equal(first, FAB.lot("A", 2, seed=2).wafers[1].values)
    assert first.shape == (500, 120) and first.dtype == np.float32 and first.flags.f_contiguous


def test_exactly_the_failed_dies_are_outside_spec():
    wafer = FAB.lot("A", 1, defect_rate=0.1).wafers[0]
    low, high = np.array([(wafer.specs[test].low, wafer.specs[test].high) for test in wafer.tests]).T
    assert np.array_equal(((wafer.values >= low) & (wafer.values <= high)).all(axis=1), wafer.passed)
    assert np.array_equal(wafer.hard_bin == 1, wafer.passed)
    assert 5 < (~wafer.passed).sum() < 40


def test_tests_are_skewed_quantized_constant_and_span_many_decades():
    values = FAB.lot("A", 1, fail_rate=0).wafers[0].values.astype(float)
    distinct = np.array([len(np.unique(column)) for column in values.T])
    assert (distinct == 1).any() and ((distinct > 1) & (distinct < 25)).any()
    assert (stats.skew(values[:, distinct > 1]) > 1).sum() > 3
    assert np.ptp(np.log10(np.median(values, axis=0))) > 15


@pytest.mark.parametrize("kind", [*DEFAULT_KINDS, "recurring", "off_manifold"])
def test_a_defect_changes_only_its_die_and_its_culprit(kind):
    fab = Fab(tests=60, dies=200, curved=True)
    lot = fab.lot("A", 1, defect_rate=0.05, kinds=[kind])
    changed = lot.wafers[0].values != fab.lot("A", 1).wafers[0].values
    assert set(np.flatnonzero(changed.any(axis=1))) == {defect.row for defect in lot.defects} != set()
    for defect in lot.defects:
        assert lot.wafers[0].passed[defect.row]
        assert all(name.startswith(defect.culprit) for name in np.array(fab.names)[changed[defect.row]])


def test_a_shift_moves_its_share_of_the_tests_by_their_sigma():
    before, after = (FAB.lot("A", 1, fail_rate=0, shift_share=share).wafers[0].values for share in (0, 0.1))
    moved = (before != after).any(axis=0)
    assert 10 <= moved.sum() <= 12
    assert np.median((after - before)[:, moved].mean(axis=0) / before[:, moved].std(axis=0)) == pytest.approx(1, 0.1)


def test_packaged_parts_have_ids_and_gaps_are_optional():
    wafer = Fab(tests=20, dies=300, located=False).lot("A", 1, gap_rate=0.1).wafers[0]
    assert not wafer.located.any() and len(set(wafer.part_id)) == 300
    assert np.isnan(wafer.values).mean() == pytest.approx(0.1, abs=0.02)


def test_off_manifold_defects_need_a_curved_product():
    with pytest.raises(InputError, match="curved"):
        FAB.lot("A", kinds=["off_manifold"])
