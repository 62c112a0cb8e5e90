"""Takes gross outliers out of the training dies, so that they are not learned as healthy."""

from collections import Counter
from dataclasses import replace

import numpy as np

from waferscreen_model.detector.scaling import MIN_WAFER_DIES
from waferscreen_model.detector.size import GROSS_SIZE, LEAST_UNIT_STEPS
from waferscreen_model.quantiles import row_medians, row_quantiles
from waferscreen_model.training.dataset import Dataset
from waferscreen_model.wafer import Floats, Wafer


def without_gross(data: Dataset) -> Dataset:
    """By the detector's measure of size, but from each wafer's plain median, since nothing is fitted yet.

    A wafer that is too small to have a median of its own is left to the detector.
    """
    whole = [wafer for wafer in data.wafers if len(wafer) >= MIN_WAFER_DIES]
    if not whole:
        return data
    own = {wafer: row_quantiles(_away(wafer), 0.95)[0] for wafer in whole}
    finest = np.spacing(np.abs(row_medians(whole[0].values.T)).clip(1e-23, 1e37))
    usual = np.fmax(row_medians(np.column_stack(list(own.values()))), np.fmax(LEAST_UNIT_STEPS * data.steps, finest))
    ordinary, tests = {}, Counter[str]()
    for wafer in whole:
        beyond = _away(wafer) / np.float32(GROSS_SIZE) > np.fmax(own[wafer], usual)[:, None]
        beyond[data.origins.insertion > 0] = False  # as in `Groups.marginal_weights`
        ordinary[wafer] = ~beyond.any(axis=0)
        tests.update({data.tests[test]: int(beyond[test].sum()) for test in np.flatnonzero(beyond.any(axis=1))})
    kept = data.keeping(lambda wafer: ordinary.get(wafer, np.ones(len(wafer), np.bool_)))
    return replace(kept, gross_dies=data.dies - kept.dies, gross_tests=tests)


def _away(wafer: Wafer) -> Floats:
    results = wafer.values.T.clip(-1e37, 1e37)
    return np.asarray(np.abs(results - row_medians(results)[:, None]))
