"""Brings a bundle of an earlier format into today's as it loads. The files on disk are never changed.

Scoring knows one format only. What an old bundle lacks gets the value that switches the newer stage off.
"""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from waferscreen_model.bundle.arrays import Arrays

_NORMAL_SIZE_PER_START = 1.96 / 1.645  # a tail starts at the one-sided 95% point, and a size of 1 is the two-sided one
_RENAMED = {
    "scaling.gross": "scaling.bound",
    "residual_limits": "limits.residuals",
    "signature.residual_tests": "features.residual_tests",
    "signature.marginal_tests": "features.marginal_tests",
}
_TAILS = {"residuals": "residuals", "marginals": "marginals", "program_sums": "group_sums", "run_sums": "run_sums"}


def upgrade_manifest(stored: Mapping[str, Any]) -> Mapping[str, Any]:
    if stored["format_version"] > 1:
        return stored
    # Format 1 did not record the options. These choose the same tests again.
    by_request = (name for name, reason in stored["left_out"].items() if reason.endswith(("--only", "--exclude")))
    paper = stored["as_published"]
    options = {"exclude": _any_of(by_request), "keep": None if paper else _any_of(stored["tests"])}
    return {**stored, "method": "paper" if paper else "residuals", "options": options, "portable_torchscript": False}


def upgrade_arrays(stored: Mapping[str, Arrays], format_version: int) -> Mapping[str, Arrays]:
    if format_version > 1:
        return stored
    files = {stem: {_RENAMED.get(name, name): array for name, array in part.items()} for stem, part in stored.items()}
    _upgrade_statistics(files["statistics"])
    tests = len(files["baseline"]["resolution"])
    # Nothing is known of healthy wafers' regions and sites, so none can be called unhealthy.
    files["baseline"] |= {
        "regions.far_share": np.ones((2, tests)),
        "sites.usual.sites": np.empty(0, np.int32),
        "sites.usual.offsets": np.empty((0, tests)),
        "sites.spread": np.full(tests, np.inf),
        "fails.wafer_dies": np.ones(1),  # not known, so no wafer counts as smaller
    }
    kinds = [name.removesuffix(".knots") for name in files["calibration"] if name.endswith(".knots")]
    files["calibration"] |= {f"{kind}.max_stretch": np.zeros(()) for kind in kinds} | {"score_width": np.zeros(())}
    if "failures" in files:  # resemblance had a weight among the other kinds, and no scale of its own
        files["failures"] |= {"scale.surprise": np.zeros(1), "scale.score": np.zeros(1)}
    return files


def _upgrade_statistics(arrays: dict[str, Any]) -> None:
    for old, new in _TAILS.items():
        terms = arrays.pop(f"tails.{old}")
        columns = {"middle": 0, "start_rarity": 1, "edge": 2, "start": [3, 4], "scale": [5, 6], "shape": [7, 8]}
        arrays |= {f"pooling.{new}.{name}": np.ascontiguousarray(terms[:, at]) for name, at in columns.items()}
    # Sizes decide nothing for such a model, but explanations use them.
    start, nepers = arrays["pooling.marginals.start"].max(axis=1), arrays["scaling.scale"] * arrays["scaling.logged"]
    with np.errstate(invalid="ignore"):
        unit = _NORMAL_SIZE_PER_START * np.where(nepers > 0, np.expm1(np.minimum(start * nepers, 20)) / nepers, start)
    ones = np.ones_like(start)
    arrays |= {"sizes.unit": unit, "sizes.ordinary": ones, "scaling.step": 0 * ones, "limits.marginals": ones}


def _any_of(names: Iterable[str]) -> str | None:
    alternatives = "|".join(map(re.escape, names))
    return f"^(?:{alternatives})$" if alternatives else None
