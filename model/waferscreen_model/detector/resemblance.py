"""What the known-failure classifier sees of a die, and which failure a die is most like."""

from dataclasses import dataclass

import numpy as np

from waferscreen_model.detector.evidence import Signals
from waferscreen_model.wafer import Floats, Indices

_LIMIT = 5.0  # one wild value must not make a die resemble everything


@dataclass(frozen=True, eq=False)
class Signature:
    residual_tests: Indices
    marginal_tests: Indices

    def features(self, framed: Floats, signals: Signals) -> Floats:
        """(dies, features): the latent, then the chosen tests' residuals and marginals."""
        parts = framed, signals.residuals[self.residual_tests].T, signals.marginals[self.marginal_tests].T
        return np.clip(np.hstack(parts), -_LIMIT, _LIMIT)


@dataclass(frozen=True, eq=False)
class KnownFailures:
    signature: Signature
    examples: Floats  # the failures' own features, in the manifest's order

    def nearest(self, features: Floats) -> Indices:
        """For each die, the failure whose features point most nearly the same way."""
        directions = self.examples / (np.linalg.norm(self.examples, axis=1, keepdims=True) + 1e-9)
        return np.asarray((features @ directions.T).argmax(axis=1))
