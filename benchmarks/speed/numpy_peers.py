"""The two best-detecting peers, written for speed: float32 matrix products, with no pandas and no explanations."""

from collections.abc import Callable, Sequence

import numpy as np
from sklearn.covariance import LedoitWolf

from waferscreen_model.wafer import Floats, Wafer

_NEIGHBOURS = 5
_BLOCK = 1024


class Mahalanobis:
    def __init__(self, training: Floats) -> None:
        self.precision = LedoitWolf().fit(training).precision_.astype(np.float32)

    def __call__(self, z: Floats) -> Floats:
        return np.einsum("ij,ij->i", z @ self.precision, z)


class NearestNeighbours:
    """The squared distance to the fifth nearest training die, which ranks dies as PyOD's KNN does."""

    def __init__(self, training: Floats) -> None:
        self.doubled, self.squares = np.float32(-2) * training.T.astype(np.float32), _squares(training)

    def __call__(self, z: Floats) -> Floats:
        distances = z @ self.doubled
        distances += self.squares
        distances.partition(_NEIGHBOURS - 1, axis=1)
        return distances[:, _NEIGHBOURS - 1] + _squares(z)


def _squares(rows: Floats) -> Floats:
    return np.einsum("ij,ij->i", rows, rows).astype(np.float32)


def score_lot(peer: Callable[[Floats], Floats], wafers: Sequence[Wafer]) -> Floats:
    scores = []
    for wafer in wafers:
        z = wafer.values.T.compress(wafer.passed, axis=1).T
        z -= z.mean(axis=0)
        z /= np.sqrt(_squares(z.T) / len(z)).clip(1e-30)
        scores += [peer(z[start : start + _BLOCK]) for start in range(0, len(z), _BLOCK)]
    return np.concatenate(scores)
