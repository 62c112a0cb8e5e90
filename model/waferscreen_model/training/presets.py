"""The two configurations of the one trainer."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from waferscreen_model.detector.evidence import Kind


@dataclass(frozen=True)
class Schedule:
    """One phase of training, counted in `steps` or, if that is 0, in `epochs`."""

    batch_dies: int
    learning_rate: float
    steps: int = 0
    epochs: int = 0
    anneal: bool = False
    weight_decay: float = 5e-4

    def total_steps(self, dies: int) -> int:
        return self.steps or self.epochs * math.ceil(dies / self.batch_dies)


@dataclass(frozen=True)
class Preset:
    name: str
    as_published: bool
    max_missing_share: float
    hidden: int
    latent: int
    channels: int
    patch: int
    width: int
    depth: int
    heads: int
    die_features: int
    die_hidden: int
    autoencoder: Schedule
    denoiser: Schedule
    last_timestep: int
    """The largest timestep that training draws."""
    timesteps: tuple[int, ...]
    scoring_batch_dies: int
    weights: Mapping[Kind, float]


PAPER = Preset(
    name="paper",
    as_published=True,
    max_missing_share=0.05,  # the paper gives no figure
    hidden=128,
    latent=128,
    channels=4,
    patch=2,
    width=256,
    depth=3,
    heads=4,
    die_features=64,
    die_hidden=256,
    autoencoder=Schedule(batch_dies=2048, learning_rate=1e-4, epochs=50),
    denoiser=Schedule(batch_dies=2048, learning_rate=1e-4, epochs=200),
    last_timestep=1000,
    timesteps=tuple(range(100, 600, 50)),
    scoring_batch_dies=32,
    weights={Kind.DIFFUSION: 1.0},
)

DEFAULT = Preset(
    name="default",
    as_published=False,
    max_missing_share=0.9,
    hidden=64,
    latent=32,
    channels=4,
    patch=2,
    width=32,
    depth=2,
    heads=2,
    die_features=8,
    die_hidden=16,
    autoencoder=Schedule(batch_dies=128, learning_rate=3e-3, steps=800, anneal=True),
    denoiser=Schedule(batch_dies=128, learning_rate=5e-3, steps=1000, anneal=True),
    last_timestep=550,
    timesteps=(200, 450),
    scoring_batch_dies=256,
    weights={
        Kind.TEST: 0.27,
        Kind.OUTLIER: 0.14,
        Kind.PROGRAM: 0.16,
        Kind.PROGRAM_SHIFT: 0.12,
        Kind.RUN_SHIFT: 0.07,
        Kind.OVERALL: 0.12,
        Kind.DIFFUSION: 0.12,
    },
)

PRESETS = {preset.name: preset for preset in (DEFAULT, PAPER)}
