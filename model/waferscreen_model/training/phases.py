"""The two phases: first the autoencoder, then the denoiser on the frozen encoder's latents."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from tqdm import tqdm

from waferscreen_model.detector.latent import LatentFrame, coordinates, surroundings
from waferscreen_model.errors import InputError
from waferscreen_model.networks.autoencoder import Autoencoder
from waferscreen_model.networks.diffusion import Diffusion, DiffusionScore
from waferscreen_model.networks.dit import DiT1D
from waferscreen_model.networks.embeddings import DieEmbedding, Tokenizer
from waferscreen_model.training.presets import Preset, Schedule
from waferscreen_model.wafer import Floats, Mask, Wafer

_INFERENCE_DIES = 512
_BALANCING_DIES = 4000
_WHITENING_FLOOR = 0.02  # of the mean variance: the faintest directions are noise, not to be blown up


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    progress: bool = False

    @classmethod
    def choose(cls, device: str, progress: bool) -> "Hardware":
        if device == "cuda" and not torch.cuda.is_available():
            raise InputError("--device cuda was asked for, but torch finds no CUDA device; use --device auto or cpu.")
        return cls(torch.device("cuda" if device != "cpu" and torch.cuda.is_available() else "cpu"), progress)


@dataclass(frozen=True, eq=False)
class Networks:
    autoencoder: Autoencoder
    frame: LatentFrame
    score: DiffusionScore
    latents: Floats
    framed: Floats
    losses: dict[str, list[float]]


def fit_networks(
    inputs: Floats, wafers: Sequence[tuple[Wafer, Mask]], learn: Mask, preset: Preset, hardware: Hardware
) -> Networks:
    """`inputs` is (dies, tests) for all the `wafers`' dies, of which only those marked `learn` are trained on.

    Each wafer comes with the dies that may stand as neighbours.
    """
    autoencoder = Autoencoder(inputs.shape[1], preset.hidden, preset.latent)
    first = optimize("autoencoder", autoencoder, autoencoder.loss, [inputs[learn]], preset.autoencoder, hardware)
    latents = infer(autoencoder.encoder, inputs)
    by_wafer = np.split(latents, np.cumsum([len(wafer) for wafer, _ in wafers])[:-1])
    frame = LatentFrame.identity(preset.latent) if preset.as_published else _fit_frame(by_wafer, wafers, learn)
    framed = np.concatenate([frame.framed(part, *wafer) for part, wafer in zip(by_wafer, wafers, strict=True)])
    places = np.concatenate([coordinates(wafer) for wafer, _ in wafers])
    diffusion = build_diffusion(preset, places)
    score, second = fit_diffusion(diffusion, framed[learn], places[learn], preset, hardware)
    return Networks(autoencoder, frame, score, latents, framed, {"autoencoder": first, "denoiser": second})


def build_diffusion(preset: Preset, places: Floats) -> Diffusion:
    length = math.ceil(preset.latent / preset.channels / preset.patch) * preset.patch
    embedding = DieEmbedding(preset.die_features, preset.die_hidden, preset.channels * length)
    if not preset.as_published:
        embedding.subdue(torch.from_numpy(places))
    denoiser = DiT1D(preset.channels, length, preset.patch, preset.width, preset.depth, preset.heads)
    return Diffusion(Tokenizer(preset.channels, length, embedding), denoiser)


def fit_diffusion(
    diffusion: Diffusion, latents: Floats, places: Floats, preset: Preset, hardware: Hardware
) -> tuple[DiffusionScore, list[float]]:
    def loss(latent: Tensor, place: Tensor) -> Tensor:
        return diffusion.loss(latent, place, preset.last_timestep)

    losses = optimize("denoiser", diffusion, loss, [latents, places], preset.denoiser, hardware)
    score = DiffusionScore(diffusion, preset.timesteps, noisy=preset.as_published)
    if not preset.as_published:
        step = -(-len(latents) // _BALANCING_DIES)
        score.balance(*(torch.tensor(array[::step], device=hardware.device) for array in (latents, places)))
    return score, losses


def optimize(
    name: str,
    module: nn.Module,
    loss_of: Callable[..., Tensor],
    data: Sequence[Floats],
    schedule: Schedule,
    hardware: Hardware,
) -> list[float]:
    """AdamW on shuffled batches, in mixed precision on CUDA. Returns each step's loss."""
    device, steps = hardware.device, schedule.total_steps(len(data[0]))
    tensors = [torch.from_numpy(np.ascontiguousarray(array)).to(device) for array in data]
    parameters = module.to(device).train().parameters()
    optimizer = torch.optim.AdamW(parameters, schedule.learning_rate, weight_decay=schedule.weight_decay, fused=True)
    mixed = device.type == "cuda"
    scaler = torch.amp.GradScaler(device.type, enabled=mixed)
    batches, losses = _batches(len(data[0]), schedule), []
    for step in tqdm(range(steps), desc=f"Training the {name}", unit="step", disable=not hardware.progress):
        if schedule.anneal:
            optimizer.param_groups[0]["lr"] = schedule.learning_rate * min((step + 1) / 30, 1, 2 - 2 * step / steps)
        batch = next(batches).to(device)
        with torch.autocast(device.type, enabled=mixed):
            loss = loss_of(*(tensor[batch] for tensor in tensors))
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        losses.append(loss.detach())
    module.eval()
    return torch.stack(losses).tolist()


def infer(module: nn.Module, *inputs: Floats) -> Floats:
    """In float32 on the module's device."""
    device = next(module.parameters()).device
    batches = zip(*(torch.from_numpy(array).split(_INFERENCE_DIES) for array in inputs), strict=True)
    with torch.no_grad():
        return torch.cat([module(*(part.to(device) for part in batch)).cpu() for batch in batches]).numpy()


def _batches(dies: int, schedule: Schedule) -> Iterator[Tensor]:
    while True:
        batches = torch.randperm(dies).split(schedule.batch_dies)
        # Where epochs are not counted, skip the remainder: a batch of a few dies is mostly noise.
        yield from batches[: max(dies // schedule.batch_dies, 1)] if schedule.steps else batches


def _fit_frame(latents: Sequence[Floats], wafers: Sequence[tuple[Wafer, Mask]], learn: Mask) -> LatentFrame:
    mean = np.concatenate(latents)[learn].mean(axis=0)
    own = np.concatenate(latents)[learn].astype(np.float64) - mean
    around = np.concatenate([surroundings(part - mean, *wafer) for part, wafer in zip(latents, wafers, strict=True)])
    around = around[learn].astype(np.float64)
    # The ridge leaves alone the directions in which neighbours say nothing of a die.
    ridge = len(mean) * own.var(axis=0).mean() * np.eye(len(mean)) + 1e-9 * np.eye(len(mean))
    from_neighbours = np.linalg.solve(around.T @ around + ridge, around.T @ own)
    variances, axes = np.linalg.eigh(np.cov((own - around @ from_neighbours).T))
    whitening = axes / np.sqrt(variances + _WHITENING_FLOOR * variances.mean() + 1e-9)
    return LatentFrame(mean, from_neighbours.astype(np.float32), whitening.astype(np.float32))
