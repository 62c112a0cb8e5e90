"""The MLP autoencoder: equation 1."""

from torch import Tensor, nn


class Autoencoder(nn.Module):
    def __init__(self, tests: int, hidden: int, latent: int) -> None:
        super().__init__()
        self.encoder = nn.Sequential(
            nn.Linear(tests, hidden),
            nn.SiLU(),
            nn.Linear(hidden, latent),
            nn.LayerNorm(latent, elementwise_affine=False),
        )
        self.decoder = nn.Sequential(nn.Linear(latent, hidden), nn.SiLU(), nn.Linear(hidden, tests))

    def loss(self, dies: Tensor) -> Tensor:
        return nn.functional.mse_loss(self.decoder(self.encoder(dies)), dies)
