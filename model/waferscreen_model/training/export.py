"""Exports the networks to ONNX and TorchScript, and checks their numbers against torch's."""

import io
import warnings
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from waferscreen_model.bundle.runtime import onnx_graph, open_graphs
from waferscreen_model.errors import BundleError
from waferscreen_model.networks.diffusion import ReverseStep
from waferscreen_model.training.phases import Networks
from waferscreen_model.wafer import Doubles, Floats

TOLERANCE = 1e-4

_EXPORT_DIES = 3
_CHECK_DIES = (1, 37)


class _ByTest(nn.Module):
    """Takes (tests, dies), as the rest of scoring holds them; the runtime folds the transpose into the product."""

    def __init__(self, encoder: nn.Module) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, results: Tensor) -> Tensor:
        latents: Tensor = self.encoder(results.t())
        return latents


def export(networks: Networks, inputs: Floats, places: Floats) -> dict[str, bytes]:
    """The bundle's graph files. `inputs` (dies, tests) and `places` are real dies to compare on."""
    latents, framed = networks.latents, networks.framed

    def examples(dies: int) -> dict[str, dict[str, Floats]]:
        step = {"timestep": np.array([50], np.float32), "noise": framed[-dies:]}
        return {
            "encoder": {"results": np.ascontiguousarray(inputs[:dies].T)},
            "decoder": {"latents": latents[:dies]},
            "dit": {"latents": framed[:dies], "coordinates": places[:dies]},
            "reverse": {"latents": framed[:dies], "coordinates": places[:dies], **step},
        }

    modules: dict[str, nn.Module] = {
        "encoder": _ByTest(networks.autoencoder.encoder),
        "decoder": networks.autoencoder.decoder,
        "dit": networks.score,
        "reverse": ReverseStep(networks.score.diffusion, latents.shape[1]),
    }
    files = {}
    with warnings.catch_warnings(action="ignore"):  # tracing and TorchScript are deprecated, and say so at length
        for name, module in modules.items():
            example = examples(_EXPORT_DIES)[name]
            files[f"{name}.onnx"] = _to_onnx(module.cpu().eval(), example)
            files[f"{name}.pt"] = _to_torchscript(module, list(example.values()))
        for name, module in modules.items():
            _compare(name, module, files, [list(examples(dies)[name].values()) for dies in _CHECK_DIES])
    return files


def export_classifier(module: nn.Module, features: Floats, expected: Doubles) -> bytes:
    with warnings.catch_warnings(action="ignore"):
        graph = _to_onnx(module.eval(), {"features": features[:_EXPORT_DIES]})
    _check("classifier on onnx", onnx_graph(graph)(features[: _CHECK_DIES[-1]]), expected[: _CHECK_DIES[-1]])
    return graph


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
        graph = open_graphs(files, runtime)(name)
        for batch in batches:
            with torch.no_grad():
                expected = module(*(torch.tensor(array) for array in batch)).numpy()
            _check(f"{name} on {runtime}", graph(*batch), expected)


def _check(subject: str, found: Floats, expected: Floats | Doubles) -> None:
    error = np.abs(found - expected).max() / (np.abs(expected).max() + 1e-12)
    if not error <= TOLERANCE:
        raise BundleError(f"The exported {subject} differs from the trained one by {error:.1e}; nothing was written.")
