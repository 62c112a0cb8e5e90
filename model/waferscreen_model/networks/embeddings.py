"""Tokenization and the two levels of positional encoding: equations 2 to 6."""

import math

import torch
from torch import Tensor, nn


class SinCos(nn.Module):
    """(...) -> (..., size): the transformer's sinusoidal encoding.

    The frequencies are a buffer. Made inside `forward`, they would write their device into a traced export.
    """

    def __init__(self, size: int) -> None:
        super().__init__()
        self.frequencies: Tensor
        self.register_buffer("frequencies", torch.exp(torch.arange(size // 2) * (-math.log(10_000) / (size // 2))))

    def forward(self, positions: Tensor) -> Tensor:
        angles = positions.unsqueeze(-1) * self.frequencies
        return torch.cat((angles.sin(), angles.cos()), dim=-1)


class DieEmbedding(nn.Module):
    """The gated MLP over a die's coordinates. The gate is SiLU(g) with g = 0 at first, so it starts out linear."""

    def __init__(self, features: int, hidden: int, size: int) -> None:
        super().__init__()
        self.encoding = SinCos(features // 2)
        self.base = nn.Linear(2 + features, hidden)
        self.residual = nn.Sequential(nn.Linear(2 + features, hidden), nn.SiLU(), nn.Linear(hidden, hidden))
        self.gate = nn.Parameter(torch.zeros(()))
        self.out = nn.Linear(hidden, size)
        self.origin: Tensor
        self.span: Tensor
        self.register_buffer("origin", torch.zeros(2))
        self.register_buffer("span", torch.ones(2))

    def subdue(self, coordinates: Tensor) -> None:
        """Start at zero and on standardized coordinates, so as neither to swamp the latent nor to memorize places."""
        self.origin, self.span = coordinates.mean(dim=0), coordinates.std(dim=0).clamp(min=1)
        nn.init.zeros_(self.out.weight)
        nn.init.zeros_(self.out.bias)

    def forward(self, coordinates: Tensor) -> Tensor:
        place = (coordinates - self.origin) / self.span
        vector = torch.cat((place, self.encoding(place).flatten(1)), dim=1)  # (dies, 2 + features)
        embedding: Tensor = self.out(self.base(vector) + nn.functional.silu(self.gate) * self.residual(vector))
        return embedding


class Tokenizer(nn.Module):
    """(dies, latent) -> (dies, channels, length), with both positional encodings added."""

    def __init__(self, channels: int, length: int, die_embedding: DieEmbedding | None) -> None:
        super().__init__()
        self.shape = (channels, length)
        self.die_embedding = die_embedding
        self.positions: Tensor
        self.register_buffer("positions", SinCos(channels)(torch.arange(length)).T.contiguous())

    def forward(self, latents: Tensor, coordinates: Tensor | None = None) -> Tensor:
        padded = nn.functional.pad(latents, (0, math.prod(self.shape) - latents.shape[1]))
        return padded.reshape(-1, *self.shape) + self.offsets(coordinates)

    def offsets(self, coordinates: Tensor | None) -> Tensor:
        if self.die_embedding is None:
            return self.positions
        offsets: Tensor = self.positions + self.die_embedding(coordinates).reshape(-1, *self.shape)
        return offsets
