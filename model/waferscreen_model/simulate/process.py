"""The hidden process factors of each die."""

from dataclasses import dataclass

import numpy as np

from waferscreen_model.simulate.flow import GLOBAL_FACTORS
from waferscreen_model.simulate.layout import Layout
from waferscreen_model.wafer import Doubles

_CURVED_FACTORS = 3
_MINOR_MODE_SHARE = 0.3
_MODE_GAP = 2.1


@dataclass(frozen=True, eq=False)
class Factors:
    """Both are (factors, dies)."""

    spatial: Doubles
    own: Doubles


class Process:
    def __init__(self, layout: Layout, factors: int, curved: bool, rng: np.random.Generator) -> None:
        self._patterns = layout.patterns()
        self._curved = curved
        weights = rng.normal(size=(factors, len(self._patterns))) * (1.0, 0.8, 0.8, 0.25, 0.25)
        # Global factors, such as oxide thickness, vary mostly across the wafer; a program's own vary from die to die.
        spatial_spread = np.where(np.arange(factors) < GLOBAL_FACTORS, 0.8, 0.35)[:, None]
        spatial_spread[: _CURVED_FACTORS * curved] = 0
        self._weights = weights / np.linalg.norm(weights, axis=1, keepdims=True) * spatial_spread
        self._own_spread = np.sqrt(1 - spatial_spread**2)

    def draw(self, rng: np.random.Generator) -> Factors:
        """One wafer, whose patterns are the product's with some variation."""
        weights = self._weights * rng.normal(1, 0.25, self._weights.shape)
        own = rng.normal(size=(len(weights), self._patterns.shape[1])) * self._own_spread
        if self._curved:
            own[:_CURVED_FACTORS] = 0.12 * own[:_CURVED_FACTORS] + _draw_manifold(own.shape[1], rng)
        return Factors(weights @ self._patterns, own)


def _draw_manifold(dies: int, rng: np.random.Generator) -> Doubles:
    """A ring in the first two factors and two modes in the third."""
    angle = rng.uniform(0, 2 * np.pi, dies)
    mode = (rng.random(dies) < _MINOR_MODE_SHARE) - _MINOR_MODE_SHARE
    return np.array([1.4 * np.cos(angle), 1.4 * np.sin(angle), _MODE_GAP * mode])


def towards_hollow(own: Doubles) -> Doubles:
    """The step from one die's factors to the ring's centre, between the modes: empty, yet close to the mean."""
    step = np.zeros_like(own)
    step[:_CURVED_FACTORS] = np.array([0, 0, _MODE_GAP * (0.5 - _MINOR_MODE_SHARE)]) - own[:_CURVED_FACTORS]
    return step
