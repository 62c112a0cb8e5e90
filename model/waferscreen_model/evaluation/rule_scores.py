"""The industry's outlier rules as scores, so that each can be set to the same yield loss as the model."""

import numpy as np

from waferscreen_model.rules.nnr import neighbour_residuals
from waferscreen_model.rules.pat import transposed
from waferscreen_model.rules.spread import MIN_RESULTS, Spread, good_rows, site_rows, spread_by_site, spread_of
from waferscreen_model.wafer import Doubles, Floats, Indices, Wafer


def dynamic_pat_scores(wafer: Wafer) -> Doubles:
    """Each die's largest distance from its site's median, in robust sigmas."""
    by_site = spread_by_site(wafer.values, wafer.site, good_rows(wafer))
    return _farthest(wafer.values, by_site.spread, site_rows(by_site.sites, wafer.site))


def nnr_scores(wafer: Wafer) -> Doubles:
    """Each die's largest distance from the median of its neighbours, in robust sigmas. 0 where there are none."""
    rows, scores = good_rows(wafer), np.zeros(len(wafer))
    mapped = rows[wafer.located[rows]]
    if len(mapped) >= MIN_RESULTS:
        centred = transposed(wafer.values.T, mapped)
        spread_by_site(wafer.values, wafer.site, rows).centre(centred, wafer.site[mapped])
        residuals = neighbour_residuals(centred, wafer.die_x[mapped], wafer.die_y[mapped])
        scores[mapped] = _farthest(residuals, spread_of(residuals), slice(None))
    return scores


def _farthest(values: Floats, spread: Spread, rows: Indices | slice) -> Doubles:
    """Tests whose quartiles coincide are left out, or one instrument step would outrank every defect."""
    sigma = np.where(spread.iqr > 0, spread.sigma(0.0), np.nan)
    return np.asarray(np.fmax.reduce(np.abs(values - spread.median[rows]) / sigma[rows], axis=1, initial=0))
