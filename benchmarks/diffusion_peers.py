"""Plain versions of two tabular diffusion detectors, on the project's own training loop."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from waferscreen_model.networks.diffusion import STEPS, Diffusion, DiffusionScore
from waferscreen_model.networks.embeddings import SinCos, Tokenizer
from waferscreen_model.training.optimizer import Hardware, infer, optimize
from waferscreen_model.training.presets import PAPER, Schedule
from waferscreen_model.training.shape_networks import fit_diffusion
from waferscreen_model.wafer import Floats

_WIDTH = 256
_TIME_BINS = 7
_SCHEDULE = Schedule(batch_dies=128, learning_rate=1e-3, steps=1000, anneal=True)
_CPU = Hardware(torch.device("cpu"))


class MlpDenoiser(nn.Module):
    """A residual MLP in the DiT's place."""

    def __init__(self, size: int, width: int = _WIDTH) -> None:
        super().__init__()
        self.encoding = SinCos(width)
        self.timestep = nn.Sequential(nn.Linear(width, width), nn.SiLU(), nn.Linear(width, width))
        self.inward, self.outward = nn.Linear(size, width), nn.Linear(width, size)
        layers = ((nn.LayerNorm(width), nn.Linear(width, width), nn.SiLU(), nn.Linear(width, width)) for _ in range(2))
        self.blocks = nn.ModuleList(nn.Sequential(*block) for block in layers)

    def condition(self, timesteps: Tensor) -> Tensor:
        return self.timestep(self.encoding(timesteps))

    def forward(self, noisy: Tensor, condition: Tensor) -> Tensor:
        hidden = self.inward(noisy.flatten(1)) + condition
        for block in self.blocks:
            hidden = hidden + block(hidden)
        return self.outward(hidden).reshape(noisy.shape)


def tabddpm(train: Floats, test: Floats, seed: int) -> Floats:
    """Noise-prediction error of an MLP on the raw features (after Kotelnikov et al., 2023)."""
    torch.manual_seed(seed)
    length = -(-train.shape[1] // 4)
    diffusion = Diffusion(Tokenizer(4, length, None), MlpDenoiser(4 * length))
    fit_diffusion("TabDDPM", diffusion, [train], replace(PAPER, denoiser=_SCHEDULE), _CPU)
    nowhere = np.zeros((len(test), 2), np.float32)
    return infer(DiffusionScore(diffusion, PAPER.timesteps, noisy=True), np.clip(test, -1e6, 1e6), nowhere)


def time_estimation(train: Floats, test: Floats, seed: int) -> Floats:
    """How much noise a classifier takes a row to hold (DTE-C, after Livernoche et al., 2024)."""
    torch.manual_seed(seed)
    layers = nn.Linear(train.shape[1], _WIDTH), nn.ReLU(), nn.Linear(_WIDTH, _WIDTH), nn.ReLU()
    network = nn.Sequential(*layers, nn.Linear(_WIDTH, _TIME_BINS))
    spread = (1 - torch.cumprod(1 - torch.linspace(1e-4, 0.003, STEPS), dim=0)).sqrt()

    def loss(rows: Tensor) -> Tensor:
        timesteps = torch.randint(STEPS, (len(rows),))
        noisy = rows + spread[timesteps, None] * torch.randn_like(rows)
        return nn.functional.cross_entropy(network(noisy), timesteps * _TIME_BINS // STEPS)

    optimize("time estimator", network, loss, [train], _SCHEDULE, _CPU)
    logits = torch.from_numpy(infer(network, np.clip(test, -1e6, 1e6)))
    return (logits.double().softmax(dim=1) @ torch.arange(_TIME_BINS).double()).numpy()
