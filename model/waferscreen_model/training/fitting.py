"""Learns a detector from a dataset, with out-of-sample evidence for every training die."""

from dataclasses import dataclass

import numpy as np

from waferscreen_model.detector.detector import Statistics
from waferscreen_model.detector.evidence import Groups, Kind
from waferscreen_model.detector.latent import coordinates
from waferscreen_model.detector.normalize import z_scores
from waferscreen_model.training.calibration import as_if_held_out
from waferscreen_model.training.crossfit import CrossFit, cross_fit
from waferscreen_model.training.dataset import Dataset
from waferscreen_model.training.phases import Hardware, Networks, fit_networks, infer
from waferscreen_model.training.presets import Preset
from waferscreen_model.training.sampling import Folds
from waferscreen_model.training.scaling import fit_scaling, normalize_all, usual_magnitude
from waferscreen_model.wafer import Floats, Mask

_HELD_OUT_SHARE = 0.2


@dataclass(frozen=True, eq=False)
class Fit:
    statistics: Statistics
    networks: Networks
    crossed: CrossFit
    inputs: Floats
    """(dies, tests), as the encoder takes them."""
    places: Floats
    held_out: Mask
    """The dies that the networks did not train on."""
    evidence: dict[Kind, Floats]


def held_out_of(folds: Folds) -> Mask:
    return np.asarray(folds.of_die < max(1, round(_HELD_OUT_SHARE * (folds.of_die.max() + 1))))


def fit(data: Dataset, groups: Groups, folds: Folds, preset: Preset, hardware: Hardware) -> Fit:
    scaling = fit_scaling(data.wafers)
    normalized = normalize_all(data.wafers, scaling)
    crossed = cross_fit(normalized, folds.of_die, groups)
    inputs, held_out = _network_inputs(data, crossed, preset), held_out_of(folds)
    dies = [(part.dies, part.trend.trusted) for part in normalized]
    del normalized
    networks = fit_networks(inputs, dies, ~held_out, preset, hardware)
    places = np.concatenate([coordinates(wafer) for wafer, _ in dies])
    diffusion = as_if_held_out(infer(networks.score, networks.framed, places), held_out)
    statistics = Statistics(
        scaling,
        usual_magnitude(data.wafers),
        data.coverage,
        crossed.regression,
        crossed.residual_limits,
        crossed.tails,
        networks.frame,
    )
    return Fit(statistics, networks, crossed, inputs, places, held_out, {**crossed.evidence, Kind.DIFFUSION: diffusion})


def _network_inputs(data: Dataset, crossed: CrossFit, preset: Preset) -> Floats:
    if preset.as_published:
        return np.concatenate([z_scores(wafer, np.arange(len(wafer)))[0].T for wafer in data.wafers])
    return np.ascontiguousarray(crossed.signals.marginals.T)
