"""Makes more failures like the few that are known."""

import numpy as np
import torch

from waferscreen_model.networks.wgan import Wgan
from waferscreen_model.wafer import Floats

_STEPS = 250
_BATCH = 64
_LEARNING_RATE = 1e-3


def oversample(failures: Floats, total: int, kind: type[Wgan] = Wgan, steps: int = _STEPS) -> Floats:
    """The failures, then generated ones up to `total`. The networks are too small to gain from a GPU."""
    middle, spread = failures.mean(axis=0), failures.std(axis=0) + 1e-3
    real, gan = torch.from_numpy((failures - middle) / spread), kind(failures.shape[1])
    critic, generator = (
        torch.optim.RMSprop(part.parameters(), _LEARNING_RATE, foreach=True) for part in (gan.critic, gan.generator)
    )
    for _ in range(steps):
        with torch.no_grad():
            batches = gan.generate(gan.critic_steps * _BATCH).split(_BATCH)
        for generated in batches:
            _descend(critic, gan.critic_loss(real[torch.randint(len(real), (_BATCH,))], generated))
            gan.constrain()
        _descend(generator, gan.generator_loss(gan.generate(_BATCH)))
    with torch.no_grad():
        generated_failures = gan.generate(max(total - len(failures), 0)).numpy() * spread + middle
    return np.concatenate((failures, generated_failures))


def _descend(optimizer: torch.optim.Optimizer, loss: torch.Tensor) -> None:
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
