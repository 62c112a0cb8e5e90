"""Where the dies lie, and the patterns that the process and the prober leave on them."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from waferscreen_model.wafer import Doubles, Indices, Mask

_RETICLE_DIES = 3
_EDGE_SHARE, _CLUSTER_SHARE = 0.35, 0.35


@dataclass(frozen=True, eq=False)
class Layout:
    x: Indices
    y: Indices
    site: Indices
    radius: float

    @classmethod
    def disc(cls, dies: int, sites: int) -> Self:
        """The `dies` grid points nearest to the centre, in probing order."""
        reach = int(np.sqrt(dies / np.pi)) + 2
        y, x = np.mgrid[-reach : reach + 1, -reach : reach + 1].reshape(2, -1)
        kept = np.sort(np.argsort(x**2 + y**2, kind="stable")[:dies])
        x, y = x[kept], y[kept]
        return cls(x, y, (x + 2 * y) % sites, max(float(np.hypot(x, y).max()), 1.0))

    def patterns(self) -> Doubles:
        """(5, dies), each of about unit spread: radial, two tilts, and the column and row in the reticle."""
        u, v = self.x / self.radius, self.y / self.radius
        column, row = (np.array([self.x, self.y]) % _RETICLE_DIES - 1) * 1.22
        return np.array([(u**2 + v**2 - 0.5) * 3.46, 2 * u, 2 * v, column, row])

    def opposite(self, row: int) -> int:
        """The die farthest from this one."""
        return int(np.argmax(np.hypot(self.x - self.x[row], self.y - self.y[row])))

    def draw_fails(self, rate: float, rng: np.random.Generator) -> Mask:
        """Tester fails: some anywhere, some at the edge and some in one cluster."""
        edge = (np.hypot(self.x, self.y) / self.radius) ** 12 + 1e-9
        centre = rng.integers(len(self.x))
        cluster = np.exp(-((self.x - self.x[centre]) ** 2 + (self.y - self.y[centre]) ** 2) / (self.radius / 6) ** 2)
        weight = _EDGE_SHARE * edge / edge.mean() + _CLUSTER_SHARE * cluster / cluster.mean()
        return np.asarray(rng.random(len(self.x)) < rate * (weight + 1 - _EDGE_SHARE - _CLUSTER_SHARE))
