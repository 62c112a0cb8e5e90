"""The sizes and schedules of the networks: the default's, and the paper's."""

import math
from dataclasses import dataclass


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
    trained_timesteps: tuple[int, int]
    """The first and last timestep that training draws."""
    timesteps: tuple[int, ...]
    scoring_batch_dies: int


PAPER = Preset(
    name="paper",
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
    trained_timesteps=(1, 1000),
    timesteps=tuple(range(100, 600, 50)),
    scoring_batch_dies=32,
)

DEFAULT = Preset(
    name="default",
    hidden=64,
    latent=32,
    channels=4,
    patch=4,
    width=32,
    depth=1,
    heads=2,
    die_features=8,
    die_hidden=16,
    autoencoder=Schedule(batch_dies=128, learning_rate=3e-3, steps=800, anneal=True),
    denoiser=Schedule(batch_dies=128, learning_rate=5e-3, steps=1000, anneal=True, weight_decay=0.4),
    # Trained on all timesteps, a DiT needs twice the tokens, layers and passes to find as many off-manifold dies.
    trained_timesteps=(150, 250),
    timesteps=(200,),
    scoring_batch_dies=1024,
)

PRESETS = {preset.name: preset for preset in (DEFAULT, PAPER)}
