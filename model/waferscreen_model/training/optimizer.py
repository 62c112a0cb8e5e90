"""Trains a torch module and runs it, on the CPU or on CUDA."""

import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from tqdm import tqdm

from waferscreen_model.errors import InputError
from waferscreen_model.training.presets import Schedule
from waferscreen_model.wafer import Floats

_INFERENCE_DIES = 512


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    progress: bool = False

    @classmethod
    def choose(cls, device: str, progress: bool) -> "Hardware":
        if device == "cuda" and not torch.cuda.is_available():
            raise InputError("--device cuda was asked for, but torch finds no CUDA device; use --device auto or cpu.")
        chosen = torch.device("cuda" if device != "cpu" and torch.cuda.is_available() else "cpu")
        # Progress bars are for a terminal or a notebook, and would flood a log.
        return cls(chosen, progress and (sys.stderr.isatty() or "ipykernel" in sys.modules))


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
    for step in tqdm(range(steps), f"Training the {name}", leave=False, unit="step", disable=not hardware.progress):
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
