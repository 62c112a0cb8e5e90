"""Prepares the shape encoder's latents for its DiT.

Dies near each other are alike, so a die that would be normal on the other side of the wafer is suspect here. The frame
therefore subtracts what a die's neighbours predict of its latent. It then scales every direction to the same spread,
so that the DiT also notices a die that is off in a direction in which healthy dies hardly differ.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from waferscreen_model.neighbours import nearest
from waferscreen_model.wafer import Floats, Mask, Wafer

_NEIGHBOURS = 12
_WHITENING_FLOOR = 0.02  # of the mean variance: the faintest directions are noise, not to be blown up


@dataclass(frozen=True, eq=False)
class LatentFrame:
    mean: Floats  # (latent,)
    from_neighbours: Floats  # (latent, latent)
    whitening: Floats  # (latent, latent)

    @classmethod
    def fit(cls, latents: Sequence[Floats], wafers: Sequence[tuple[Wafer, Mask]], learn: Mask) -> Self:
        """Each wafer comes with the dies that may stand as neighbours. Only the dies marked `learn` are fitted."""
        mean = np.concatenate(latents)[learn].mean(axis=0)
        own = np.concatenate(latents)[learn].astype(np.float64) - mean
        parts = [_surroundings(part - mean, *wafer) for part, wafer in zip(latents, wafers, strict=True)]
        around = np.concatenate(parts)[learn].astype(np.float64)
        # The ridge leaves alone the directions in which neighbours say nothing of a die.
        ridge = (len(mean) * own.var(axis=0).mean() + 1e-9) * np.eye(len(mean))
        from_neighbours = np.linalg.solve(around.T @ around + ridge, around.T @ own)
        variances, axes = np.linalg.eigh(np.cov((own - around @ from_neighbours).T))
        whitening = axes / np.sqrt(variances + _WHITENING_FLOOR * variances.mean() + 1e-9)
        return cls(mean, from_neighbours.astype(np.float32), whitening.astype(np.float32))

    def expected(self, latents: Floats, dies: Wafer, trusted: Mask) -> Floats:
        return self.mean + _surroundings(latents - self.mean, dies, trusted) @ self.from_neighbours

    def framed(self, latents: Floats, dies: Wafer, trusted: Mask) -> Floats:
        return (latents - self.expected(latents, dies, trusted)) @ self.whitening


def _surroundings(latents: Floats, dies: Wafer, trusted: Mask) -> Floats:
    """The mean latent of each die's `trusted` neighbours; 0 without coordinates."""
    around, located = np.zeros_like(latents), np.flatnonzero(dies.located)
    if len(located) > _NEIGHBOURS:
        neighbours = located[nearest(dies.die_x[located], dies.die_y[located], _NEIGHBOURS)]
        weights = trusted[neighbours].astype(np.float32)
        weights /= weights.sum(axis=1, keepdims=True).clip(1)
        parts = (weights.ravel(), neighbours.ravel(), np.arange(0, weights.size + 1, _NEIGHBOURS))
        around[located] = sparse.csr_array(parts, shape=(len(located), len(latents))) @ latents
    return around
