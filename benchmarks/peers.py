"""The detectors that waferscreen is compared with. Each takes a split and a seed and returns the test dies' scores."""

import importlib
import inspect
import warnings
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from sklearn.covariance import LedoitWolf

from benchmarks import diffusion_peers
from benchmarks.datasets import Split
from waferscreen_model.detector.paper import z_scores
from waferscreen_model.evaluation.rule_scores import dynamic_pat_scores, nnr_scores
from waferscreen_model.wafer import Doubles, Floats, Wafer

PYOD = ("IForest", "OCSVM", "COPOD", "ECOD", "FeatureBagging", "HBOS", "KNN", "LODA", "LOF", "MCD", "PCA")


def standardized(split: Split) -> tuple[Floats, Floats]:
    """Z-scores within each wafer; by the training rows where a table has no wafers. Gaps are 0."""

    def by_wafer(wafers: Sequence[Wafer]) -> Floats:
        return np.concatenate([z_scores(wafer, np.arange(len(wafer)))[0].T for wafer in wafers])

    train, test = by_wafer(split.train), by_wafer(split.test)
    if not split.train[0].wf_key:
        _, mean, deviation = z_scores(split.train[0], np.arange(len(split.train[0])))
        with np.errstate(over="ignore"):
            test = np.nan_to_num((split.test[0].values - mean) / deviation).astype(np.float32)
    varying = train.std(axis=0) > 1e-3
    return train[:, varying], test[:, varying]


def _pyod(name: str, train: Floats, test: Floats, seed: int) -> Doubles:
    module = "feature_bagging" if name == "FeatureBagging" else name.lower()
    detector = getattr(importlib.import_module(f"pyod.models.{module}"), name)
    seeded = {"random_state": seed} if "random_state" in inspect.signature(detector).parameters else {}
    with warnings.catch_warnings(action="ignore"):
        return np.nan_to_num(detector(**seeded).fit(train).decision_function(test), posinf=1e30)


def _mahalanobis(train: Floats, test: Floats, _: int) -> Doubles:
    return LedoitWolf().fit(train).mahalanobis(test)


def _on_z_scores(detector: Callable[[Floats, Floats, int], Doubles]) -> Callable[[Split, int], Doubles]:
    return lambda split, seed: detector(*standardized(split), seed)


PEERS: dict[str, Callable[[Split, int], Doubles]] = {
    "Mahalanobis": _on_z_scores(_mahalanobis),
    "Dynamic PAT": lambda split, _: np.nan_to_num(np.concatenate([dynamic_pat_scores(w) for w in split.test])),
    "NNR": lambda split, _: np.concatenate([nnr_scores(wafer) for wafer in split.test]),
    **{name: _on_z_scores(partial(_pyod, name)) for name in PYOD},
    "TabDDPM": _on_z_scores(diffusion_peers.tabddpm),
    "DTE-C": _on_z_scores(diffusion_peers.time_estimation),
}
