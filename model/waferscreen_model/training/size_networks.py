"""Trains the encoder and the DiT that measure how far a die is from every healthy one."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import nn

from waferscreen_model.axes import principal_axes
from waferscreen_model.detector.size import Sized
from waferscreen_model.networks.diffusion import HealthyDistance
from waferscreen_model.training.export import ByTest, Network
from waferscreen_model.training.optimizer import Hardware, infer
from waferscreen_model.training.presets import Preset
from waferscreen_model.training.shape_networks import build_diffusion, fit_diffusion
from waferscreen_model.wafer import Floats, Mask

LARGEST_SHARE = 0.05
"""The training dies that are left out as the largest: among them are the defects that nobody could label."""

_LATENT, _PATCH = 16, 2
# Here the noise is as large as a size of 1, so that the DiT knows healthy dies broadly and not one by one.
_TIMESTEP = 500
_TIMESTEP_REACH = 100
_SHARE_OF_STEPS, _WEIGHT_DECAY = 0.5, 5e-4
_EXAMPLE_DIES = 64


@dataclass(frozen=True, eq=False)
class SizeNetworks:
    graphs: dict[str, Network]
    distance: Floats
    """The evidence of each die."""
    losses: list[float]


def fit_size_networks(sized: Sized, learn: Mask, preset: Preset, hardware: Hardware) -> SizeNetworks:
    """Only the dies marked `learn` are trained on."""
    healthy = learn & (sized.energy <= np.quantile(sized.energy[learn], 1 - LARGEST_SHARE))
    encoder = _linear_encoder(sized.softened[:, healthy])
    latents, energy = infer(encoder, sized.softened.T), sized.energy
    schedule = replace(
        preset.denoiser, steps=round(_SHARE_OF_STEPS * preset.denoiser.steps), weight_decay=_WEIGHT_DECAY
    )
    timesteps = (_TIMESTEP - _TIMESTEP_REACH, _TIMESTEP + _TIMESTEP_REACH)
    small = replace(
        preset, latent=_LATENT, patch=_PATCH, depth=1, die_features=0, denoiser=schedule, trained_timesteps=timesteps
    )
    diffusion = build_diffusion(small)
    losses = fit_diffusion("size denoiser", diffusion, [latents[healthy]], small, hardware)
    distance = HealthyDistance(diffusion, _TIMESTEP, torch.tensor(latents[healthy], device=hardware.device))
    graphs = {
        "size_encoder": Network(ByTest(encoder), {"results": sized.softened[:, :_EXAMPLE_DIES].copy()}),
        "size_dit": Network(distance, {"latents": latents, "energy": energy}),
    }
    return SizeNetworks(graphs, infer(distance, latents, energy), losses)


def _linear_encoder(softened: Floats) -> nn.Linear:
    """The best linear autoencoder's, which is the principal axes. Any bend in it would distort a far die's size."""
    axes = principal_axes(softened, _LATENT)[0]
    encoder = nn.Linear(len(axes), _LATENT, bias=False)
    encoder.weight.data = torch.from_numpy(np.pad(axes.T, ((0, _LATENT - axes.shape[1]), (0, 0))))
    return encoder
