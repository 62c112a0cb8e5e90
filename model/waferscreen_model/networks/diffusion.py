"""The diffusion process over tokens: equations 7, 8 and 12 to 14."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from waferscreen_model.networks.dit import DiT1D
from waferscreen_model.networks.embeddings import Tokenizer

STEPS = 1000


def cosine_schedule() -> Tensor:
    """(STEPS + 1,): the signal's share of the variance, alpha-bar, from 1 at t = 0 (Nichol and Dhariwal, 2021)."""
    curve = torch.cos((torch.arange(STEPS + 1, dtype=torch.float64) / STEPS + 0.008) / 1.008 * math.pi / 2) ** 2
    betas = (1 - curve[1:] / curve[:-1]).clamp(max=0.999)
    return torch.cat((torch.ones(1), torch.cumprod(1 - betas, dim=0))).float()


class Diffusion(nn.Module):
    def __init__(self, tokenizer: Tokenizer, denoiser: DiT1D) -> None:
        super().__init__()
        self.tokenizer, self.denoiser = tokenizer, denoiser
        self.alpha_bar: Tensor
        self.register_buffer("alpha_bar", cosine_schedule())

    def add_noise(self, tokens: Tensor, timesteps: Tensor, noise: Tensor) -> Tensor:
        signal = self.alpha_bar[timesteps].reshape(-1, 1, 1)
        return signal.sqrt() * tokens + (1 - signal).sqrt() * noise

    def loss(self, timestep_range: tuple[int, int], latents: Tensor, coordinates: Tensor | None = None) -> Tensor:
        tokens = self.tokenizer(latents, coordinates)
        timesteps = torch.randint(timestep_range[0], timestep_range[1] + 1, (len(tokens),), device=tokens.device)
        noise = torch.randn_like(tokens)
        predicted = self.denoiser(self.add_noise(tokens, timesteps, noise), self.denoiser.condition(timesteps))
        return nn.functional.mse_loss(predicted, noise)


class DiffusionScore(nn.Module):
    """Equation 13 with its noise fixed, so that a die always gets the same score. Without `noisy` the noise is zero."""

    def __init__(self, diffusion: Diffusion, timesteps: Sequence[int], noisy: bool) -> None:
        super().__init__()
        self.diffusion, self.passes = diffusion, len(timesteps)
        grid = torch.tensor(timesteps, device=diffusion.alpha_bar.device)[:, None]
        self.timesteps: Tensor
        self.noise: Tensor
        self.conditions: Tensor
        self.register_buffer("timesteps", grid)
        self.register_buffer("noise", torch.randn(len(grid), *diffusion.tokenizer.shape).to(grid.device) * noisy)
        self.register_buffer("conditions", torch.stack([diffusion.denoiser.condition(t).detach() for t in grid]))

    def forward(self, latents: Tensor, coordinates: Tensor) -> Tensor:
        tokens = self.diffusion.tokenizer(latents, coordinates)
        errors = []
        for index in range(self.passes):
            noisy = self.diffusion.add_noise(tokens, self.timesteps[index], self.noise[index])
            error = self.noise[index] - self.diffusion.denoiser(noisy, self.conditions[index])
            errors.append(error.square().sum(dim=(1, 2)))
        return torch.stack(errors).mean(dim=0)


class HealthyDistance(nn.Module):
    """The squared distance from a die to the healthy die that the DiT takes it for, in one step from `timestep`.

    Equation 13 levels off for a die far from all that the DiT has seen, and those are the dies that matter here. So the
    DiT is asked about the nearest point within the training dies' range, and the way there is added. So is the part of
    the die's `energy`, its sum of squares, that the encoder's orthonormal axes leave out.
    """

    def __init__(self, diffusion: Diffusion, timestep: int, healthy: Tensor) -> None:
        super().__init__()
        self.diffusion = diffusion
        signal = float(diffusion.alpha_bar[timestep])
        self.signal, self.noise_per_signal = math.sqrt(signal), math.sqrt((1 - signal) / signal)
        self.condition: Tensor
        self.low: Tensor
        self.high: Tensor
        self.register_buffer("condition", diffusion.denoiser.condition(healthy.new_tensor([timestep])).detach())
        self.register_buffer("low", healthy.amin(dim=0))
        self.register_buffer("high", healthy.amax(dim=0))

    def forward(self, latents: Tensor, energy: Tensor) -> Tensor:
        within = torch.minimum(torch.maximum(latents, self.low), self.high)
        noise: Tensor = self.diffusion.denoiser(self.signal * self.diffusion.tokenizer(within), self.condition)
        healthy = within - self.noise_per_signal * noise.flatten(1)
        return (latents - healthy).square().sum(dim=1) + (energy - latents.square().sum(dim=1)).relu()


class ReverseStep(nn.Module):
    """Equation 14, from a latent to a latent: the positional encodings are added before and taken off after.

    Below the first timestep that the DiT was trained on, its pull at that timestep stands in.
    """

    def __init__(self, diffusion: Diffusion, latent: int, first_timestep: int) -> None:
        super().__init__()
        self.diffusion, self.latent, self.first_timestep = diffusion, latent, first_timestep

    def forward(self, latents: Tensor, coordinates: Tensor, timestep: Tensor, noise: Tensor) -> Tensor:
        diffusion, index = self.diffusion, timestep.long()
        now, before = diffusion.alpha_bar[index], diffusion.alpha_bar[index - 1]
        beta = 1 - now / before
        tokens = diffusion.tokenizer(latents, coordinates)
        known = timestep.clamp(min=self.first_timestep)
        predicted = diffusion.denoiser(tokens, diffusion.denoiser.condition(known))
        mean = (tokens - beta / (1 - diffusion.alpha_bar[known.long()]).sqrt() * predicted) / (1 - beta).sqrt()
        flat: Tensor = (mean - diffusion.tokenizer.offsets(coordinates)).flatten(1)[:, : self.latent]
        return flat + (beta * (1 - before) / (1 - now)).sqrt() * noise
