"""What the DiT sees of a die: its latent, less what its neighbours predict, whitened."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from waferscreen_model.neighbours import nearest
from waferscreen_model.wafer import Floats, Mask, Wafer

_NEIGHBOURS = 12


@dataclass(frozen=True, eq=False)
class LatentFrame:
    mean: Floats  # (latent,)
    from_neighbours: Floats  # (latent, latent)
    whitening: Floats  # (latent, latent)

    @classmethod
    def identity(cls, size: int) -> Self:
        """The paper's frame: the latent as it is."""
        return cls(np.zeros(size, np.float32), np.zeros((size, size), np.float32), np.eye(size, dtype=np.float32))

    def expected(self, latents: Floats, dies: Wafer, trusted: Mask) -> Floats:
        if not self.from_neighbours.any():
            return np.broadcast_to(self.mean, latents.shape)
        return self.mean + surroundings(latents - self.mean, dies, trusted) @ self.from_neighbours

    def framed(self, latents: Floats, dies: Wafer, trusted: Mask) -> Floats:
        return (latents - self.expected(latents, dies, trusted)) @ self.whitening


def surroundings(latents: Floats, dies: Wafer, trusted: Mask) -> Floats:
    """The mean latent of each die's `trusted` neighbours; 0 without coordinates."""
    around, located = np.zeros_like(latents), np.flatnonzero(dies.located)
    if len(located) > _NEIGHBOURS:
        neighbours = located[nearest(dies.die_x[located], dies.die_y[located], _NEIGHBOURS)]
        weights = trusted[neighbours].astype(np.float32)
        around[located] = np.einsum(
            "dn,dnl->dl", weights / weights.sum(axis=1, keepdims=True).clip(1), latents[neighbours]
        )
    return around


def coordinates(dies: Wafer) -> Floats:
    """(dies, 2), with (0, 0) for a die that has none."""
    return np.asarray(np.column_stack((dies.die_x, dies.die_y)) * dies.located[:, None], np.float32)
