"""Training with a short schedule, for tests that need a real model but not its best networks."""

from dataclasses import replace

from waferscreen_model.training.presets import DEFAULT

QUICK = replace(
    DEFAULT, autoencoder=replace(DEFAULT.autoencoder, steps=100), denoiser=replace(DEFAULT.denoiser, steps=60)
)


def train_quickly(wafers, out, product="demo", preset=QUICK, **options):
    from waferscreen_model.training.trainer import TrainingOptions, train

    train(wafers, out, TrainingOptions(product=product, preset=preset, **options))
    return out
