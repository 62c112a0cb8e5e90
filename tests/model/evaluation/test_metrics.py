import numpy as np
import pytest

from waferscreen_model.evaluation.metrics import ranking_estimates, ranking_figures


def test_the_figures_of_a_worked_example():
    scores, defective = np.r_[np.arange(100.0), 200, 49.5], np.arange(102) >= 100
    assert ranking_figures(scores, defective) == pytest.approx(
        {"auroc": 0.75, "aucpr": (1 + 2 / 52) / 2, "recall": 0.5}
    )


def test_two_caught_defects_do_not_prove_a_perfect_recall():
    recall = ranking_estimates(np.arange(102.0), np.arange(102) >= 100, 0.95, seed=0)["recall"]
    assert (recall.value, recall.high) == (1, 1)
    assert recall.low < 0.2
