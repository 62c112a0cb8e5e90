"""Exports the networks to ONNX and TorchScript, and checks their numbers against torch's."""

import io
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from waferscreen_model.bundle.runtime import open_graphs
from waferscreen_model.errors import BundleError
from waferscreen_model.wafer import Doubles, Floats

TOLERANCE = 1e-4

_LEAST_OUTPUT = 0.1  # outputs are of order 1; one that happens to be near 0 must not magnify rounding
_EXPORT_DIES = 3
_CHECK_DIES = (1, 37)


@dataclass(frozen=True, eq=False)
class Network:
    """A module with real dies to trace and compare it on, by the name of each of its inputs."""

    module: nn.Module
    inputs: Mapping[str, Floats]

    def example(self, dies: int) -> dict[str, Floats]:
        """`results` has its dies along the second axis, and `timestep` has none."""
        return {
            name: np.ascontiguousarray(array[:, :dies] if name == "results" else array[:dies])
            for name, array in self.inputs.items()
        }


class ByTest(nn.Module):
    """Takes (tests, dies), as the rest of scoring holds them; the runtime folds the transpose into the product."""

    def __init__(self, encoder: nn.Module) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, results: Tensor) -> Tensor:
        latents: Tensor = self.encoder(results.t())
        return latents


def export(networks: Mapping[str, Network]) -> dict[str, bytes]:
    """The bundle's graph files. They name no device, and are checked on the CPU, whose sums are the reference."""
    files = {}
    with warnings.catch_warnings(action="ignore"):  # tracing and TorchScript are deprecated, and say so at length
        for name, network in networks.items():
            example = network.example(_EXPORT_DIES)
            files[f"{name}.onnx"] = _to_onnx(network.module.cpu().eval(), example)
            files[f"{name}.pt"] = _to_torchscript(network.module, list(example.values()))
            _compare(name, network.module, files, [list(network.example(dies).values()) for dies in _CHECK_DIES])
    return files


def _to_onnx(module: nn.Module, example: dict[str, Floats]) -> bytes:
    axes = {name: {int(name == "results"): "dies"} for name in example if name != "timestep"}
    stream = io.BytesIO()
    # The tracing exporter takes a tenth of a second a graph, where the dynamo one takes several seconds.
    torch.onnx.export(
        module,
        tuple(torch.tensor(array) for array in example.values()),
        stream,  # type: ignore[arg-type]
        dynamo=False,
        opset_version=20,
        input_names=list(example),
        output_names=["output"],
        dynamic_axes={**axes, "output": {0: "dies"}},
    )
    return stream.getvalue()


def _to_torchscript(module: nn.Module, example: Sequence[Floats]) -> bytes:
    stream = io.BytesIO()
    torch.jit.save(torch.jit.trace(module, tuple(torch.tensor(array) for array in example), check_trace=False), stream)
    return stream.getvalue()


def _compare(name: str, module: nn.Module, files: dict[str, bytes], batches: Sequence[Sequence[Floats]]) -> None:
    for runtime in ("onnx", "torchscript"):
        graph = open_graphs(files, runtime, cpu_only=True)(name)
        for batch in batches:
            with torch.no_grad():
                expected = module(*(torch.tensor(array) for array in batch)).numpy()
            check_export(f"{name} on {runtime}", graph(*batch), expected)


def check_export(subject: str, found: Floats, expected: Floats | Doubles) -> None:
    error = np.abs(found - expected).max() / (np.abs(expected).max() + _LEAST_OUTPUT)
    if not error <= TOLERANCE:
        raise BundleError(f"The exported {subject} differs from the trained one by {error:.1e}; nothing was written.")
