import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone, is_outlier_detector
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from tests.quick import QUICK
from waferscreen import OutlierScreen
from waferscreen_model.training.presets import PRESETS


def parts(seed):
    rng, loadings = np.random.default_rng(seed), np.random.default_rng(0).normal(size=(2, 12))
    return pd.DataFrame(rng.normal(size=(1000, 2)) @ loadings + 0.3 * rng.normal(size=(1000, 12))).add_prefix("t")


def test_it_works_in_a_pipeline_and_keeps_its_yield(monkeypatch):
    monkeypatch.setitem(PRESETS, "default", QUICK)
    pipeline, new = clone(make_pipeline(StandardScaler(), OutlierScreen(target_yield=0.9))), parts(2)
    new.iloc[:10, 3] += 3
    new.iloc[10, :] = np.nan
    with pytest.raises(NotFittedError):
        pipeline[-1].predict(new)
    predicted = pipeline.fit(parts(1)).predict(new)
    assert is_outlier_detector(pipeline) and (predicted[:11] == -1).all()
    assert np.mean(predicted[11:] == -1) == pytest.approx(0.1, abs=0.03)
    np.testing.assert_array_equal(predicted == -1, pipeline.score_samples(new) < pipeline[-1].offset_)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(pipeline)).predict(new[::-1]), predicted[::-1])


def test_too_few_rows_are_refused_as_scikit_learn_refuses_them():
    with pytest.raises(ValueError, match=r"at least 60.*n_samples=20"):
        OutlierScreen().fit(parts(1)[:20])
