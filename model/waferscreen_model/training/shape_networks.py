"""The paper's two phases: first the autoencoder, then the DiT on the frozen encoder's latents."""

import math
from functools import partial

import numpy as np

from waferscreen_model.networks.autoencoder import Autoencoder
from waferscreen_model.networks.diffusion import Diffusion, DiffusionScore, ReverseStep
from waferscreen_model.networks.dit import DiT1D
from waferscreen_model.networks.embeddings import DieEmbedding, Tokenizer
from waferscreen_model.training.export import ByTest, Network
from waferscreen_model.training.optimizer import Hardware, optimize
from waferscreen_model.training.presets import Preset
from waferscreen_model.wafer import Floats

_EXAMPLE_DIES = 64


def fit_autoencoder(inputs: Floats, preset: Preset, hardware: Hardware) -> tuple[Autoencoder, list[float]]:
    """`inputs` is (dies, tests). Also returns each step's loss."""
    autoencoder = Autoencoder(inputs.shape[1], preset.hidden, preset.latent)
    return autoencoder, optimize("autoencoder", autoencoder, autoencoder.loss, [inputs], preset.autoencoder, hardware)


def build_diffusion(preset: Preset) -> Diffusion:
    length = math.ceil(preset.latent / preset.channels / preset.patch) * preset.patch
    size = preset.channels * length
    embedding = DieEmbedding(preset.die_features, preset.die_hidden, size) if preset.die_features else None
    denoiser = DiT1D(preset.channels, length, preset.patch, preset.width, preset.depth, preset.heads)
    return Diffusion(Tokenizer(preset.channels, length, embedding), denoiser)


def fit_diffusion(
    name: str, diffusion: Diffusion, data: list[Floats], preset: Preset, hardware: Hardware
) -> list[float]:
    """`data` is the latents and, if there is a die embedding, the coordinates. Returns each step's loss."""
    return optimize(name, diffusion, partial(diffusion.loss, preset.trained_timesteps), data, preset.denoiser, hardware)


def shape_graphs(
    autoencoder: Autoencoder, score: DiffusionScore, inputs: Floats, framed: Floats, places: Floats, preset: Preset
) -> dict[str, Network]:
    """`framed` is the latents of `inputs` as the DiT takes them."""
    inputs, framed, places = inputs[:_EXAMPLE_DIES].copy(), framed[:_EXAMPLE_DIES], places[:_EXAMPLE_DIES]
    on_wafer = {"latents": framed, "coordinates": places}
    step = {"timestep": np.array([50], np.float32), "noise": framed[::-1].copy()}
    return {
        "encoder": Network(ByTest(autoencoder.encoder), {"results": inputs.T}),
        "decoder": Network(autoencoder.decoder, {"latents": framed}),
        "dit": Network(score, on_wafer),
        "reverse": Network(ReverseStep(score.diffusion, preset.latent, preset.trained_timesteps[0]), on_wafer | step),
    }
