"""The 1D diffusion transformer with adaLN-Zero: equations 9 to 11."""

import torch
from torch import Tensor, nn

from waferscreen_model.networks.embeddings import SinCos


def _zeroed(layer: nn.Linear) -> nn.Linear:
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


def _normalized(tokens: Tensor, gamma: Tensor, beta: Tensor) -> Tensor:
    """adaLN. Where all dies share a timestep, as in scoring, the norm scales and shifts in the same pass."""
    width = (len(gamma[0, 0]),)
    if len(gamma) == 1:
        return nn.functional.layer_norm(tokens, width, 1 + gamma[0, 0], beta[0, 0])
    return nn.functional.layer_norm(tokens, width) * (1 + gamma) + beta


class Attention(nn.Module):
    def __init__(self, width: int, heads: int, tokens: int) -> None:
        super().__init__()
        self.split = (tokens, 3, heads, width // heads)
        self.inward = nn.Linear(width, 3 * width)
        self.outward = nn.Linear(width, width)

    def forward(self, tokens: Tensor) -> Tensor:
        query, key, value = self.inward(tokens).reshape(-1, *self.split).permute(2, 0, 3, 1, 4).unbind()
        attended = nn.functional.scaled_dot_product_attention(query, key, value)  # (dies, heads, tokens, head width)
        mixed: Tensor = self.outward(attended.transpose(1, 2).flatten(2))
        return mixed


class Block(nn.Module):
    def __init__(self, width: int, heads: int, tokens: int) -> None:
        super().__init__()
        self.attention = Attention(width, heads, tokens)
        self.feed_forward = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))

    def forward(self, tokens: Tensor, modulation: Tensor) -> Tensor:
        alpha1, gamma1, beta1, alpha2, gamma2, beta2 = modulation.unbind()
        tokens = tokens + alpha1 * self.attention(_normalized(tokens, gamma1, beta1))
        return torch.add(tokens, alpha2 * self.feed_forward(_normalized(tokens, gamma2, beta2)))


class DiT1D(nn.Module):
    """Predicts the noise in (dies, channels, length). `length` is a multiple of `patch`.

    The timestep's part is apart, so that an export for fixed timesteps can compute it once.
    """

    def __init__(self, channels: int, length: int, patch: int, width: int, depth: int, heads: int) -> None:
        super().__init__()
        self.width, self.patches = width, (length // patch, patch, channels)
        # The paper's strided convolution, as the linear layer that it is: on CUDA, convolutions default to TF32.
        self.patch_embedding = nn.Linear(patch * channels, width)
        self.encoding = SinCos(width)
        self.positions: Tensor
        self.register_buffer("positions", self.encoding(torch.arange(length // patch)))
        self.timestep = nn.Sequential(nn.Linear(width, width), nn.SiLU(), nn.Linear(width, width), nn.SiLU())
        self.modulation = _zeroed(nn.Linear(width, (6 * depth + 2) * width))
        self.blocks = nn.ModuleList(Block(width, heads, length // patch) for _ in range(depth))
        self.final = _zeroed(nn.Linear(width, patch * channels))

    def condition(self, timesteps: Tensor) -> Tensor:
        """(dies or 1,) -> (6 * depth + 2, dies or 1, 1, width): every gate, scale and shift."""
        flat: Tensor = self.modulation(self.timestep(self.encoding(timesteps)))
        return flat.reshape(-1, 6 * len(self.blocks) + 2, 1, self.width).transpose(0, 1)

    def forward(self, noisy: Tensor, condition: Tensor) -> Tensor:
        cut = noisy.transpose(1, 2).reshape(-1, self.patches[0], self.patches[1] * self.patches[2])
        tokens = self.patch_embedding(cut) + self.positions  # (dies, patches, width)
        for index, block in enumerate(self.blocks):
            tokens = block(tokens, condition[6 * index : 6 * index + 6])
        patches: Tensor = self.final(_normalized(tokens, condition[-2], condition[-1]))
        return patches.reshape(-1, *self.patches).permute(0, 3, 1, 2).flatten(2)
