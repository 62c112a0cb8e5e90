"""The directions in which dies differ most."""

import numpy as np

from waferscreen_model.wafer import Floats

_SPARE_AXES = 10
_ROUNDS = 3


def principal_axes(data: Floats, count: int) -> tuple[Floats, Floats]:
    """From centred (tests, dies): orthonormal (tests, count) axes, and their singular values, largest first.

    By subspace iteration (Halko, Martinsson and Tropp, 2011), whose cost is linear in both tests and dies. It is
    written out because scikit-learn, which has it, is not installed where models only score.
    """
    probe = np.random.default_rng(0).standard_normal((data.shape[1], count + _SPARE_AXES), dtype=np.float32)
    basis = np.linalg.qr(data @ probe)[0]
    for _ in range(_ROUNDS):
        basis = np.linalg.qr(data @ (data.T @ basis))[0]
    small = (basis.T @ data).astype(np.float64)
    squares, turn = np.linalg.eigh(small @ small.T)
    axes, sizes = basis @ turn[:, ::-1][:, :count], np.sqrt(squares[::-1][:count].clip(0))
    return np.ascontiguousarray(axes, np.float32), sizes.astype(np.float32)
