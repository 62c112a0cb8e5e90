"""The stages that every variant shares: from a wafer's results to each test's residual, and the evidence in them."""

from dataclasses import dataclass

import numpy as np

from waferscreen_model.detector.adaptation import Adapted, Limits, adapt
from waferscreen_model.detector.normalize import Normalized
from waferscreen_model.detector.pooling import Groups, Pooling
from waferscreen_model.detector.regression import Regression
from waferscreen_model.detector.scaling import Scaling
from waferscreen_model.detector.size import Sizes


@dataclass(frozen=True, eq=False)
class ResidualModel:
    """`training.crossfit` fits these together, since each has to learn from dies that the one before did not see."""

    scaling: Scaling
    regression: Regression
    limits: Limits
    pooling: Pooling
    sizes: Sizes

    def adapt(self, wafer: Normalized, groups: Groups) -> Adapted:
        return adapt(wafer, self.regression.residuals_of, self.regression, self.limits, groups.contact)

    def check(self, groups: Groups) -> None:
        """Compiled loops do not check their bounds, so arrays from a file are checked before they get there."""
        scaling, regression, pooling, tests = self.scaling, self.regression, self.pooling, len(groups.group)
        positive = (scaling.bound, self.limits.residuals, self.limits.marginals, self.sizes.unit)
        others = (scaling.logged, scaling.scale, scaling.centre, scaling.step, regression.noise, self.sizes.ordinary)
        slots = regression.partners.shape[1]
        if not (
            all(array.shape == (tests,) for array in (*positive, *others))
            and all(array.min() > 0 for array in positive)
            and scaling.site_offsets.shape == (tests, len(scaling.sites) + 1)
            and (np.diff(scaling.sites.astype(np.int64)) > 0).all()
            and regression.projection.shape == regression.loadings.shape == (tests, regression.loadings.shape[1])
            and regression.partners.shape == regression.weights.shape == (tests, slots - slots % 4)
            and 0 <= regression.partners.min() <= regression.partners.max() < tests
            and pooling.residuals.fits(tests)
            and pooling.marginals.fits(tests)
            and pooling.group_sums.fits(groups.groups.shape[0])
            and pooling.run_sums.fits(groups.runs.shape[0])
        ):
            raise ValueError("its arrays do not fit its tests")
