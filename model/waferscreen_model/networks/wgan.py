"""The Wasserstein GAN that AEWGAN oversamples with (its equations 7 and 8)."""

import torch
from torch import Tensor, nn

NOISE = 16

_HIDDEN = 64
_WEIGHT_LIMIT = 0.05


def mlp(inputs: int, outputs: int) -> nn.Sequential:
    hidden = nn.Linear(inputs, _HIDDEN), nn.LeakyReLU(0.2), nn.Linear(_HIDDEN, _HIDDEN), nn.LeakyReLU(0.2)
    return nn.Sequential(*hidden, nn.Linear(_HIDDEN, outputs))


class Wgan(nn.Module):
    critic_steps = 5

    def __init__(self, size: int) -> None:
        super().__init__()
        self.generator, self.critic = mlp(NOISE, size), mlp(size, 1)

    def generate(self, count: int) -> Tensor:
        samples: Tensor = self.generator(torch.randn(count, NOISE))
        return samples

    def critic_loss(self, real: Tensor, generated: Tensor) -> Tensor:
        return torch.mean(self.critic(generated)) - torch.mean(self.critic(real))

    def generator_loss(self, generated: Tensor) -> Tensor:
        return -torch.mean(self.critic(generated))

    def constrain(self) -> None:
        """Clipped weights keep the critic Lipschitz."""
        for weights in self.critic.parameters():
            weights.data.clamp_(-_WEIGHT_LIMIT, _WEIGHT_LIMIT)
