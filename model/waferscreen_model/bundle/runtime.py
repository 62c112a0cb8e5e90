"""Runs a bundle's exported graphs."""

import io
import os
from collections.abc import Callable, Mapping
from functools import cache
from typing import Literal

import numpy as np

from waferscreen_model.errors import BundleError, InputError
from waferscreen_model.parallel import in_parallel
from waferscreen_model.wafer import Floats

RuntimeName = Literal["onnx", "torchscript"]
Graph = Callable[..., Floats]
Graphs = Callable[[str], Graph]
"""Gives a graph by its name:

    encoder        (tests, dies) -> (dies, latent)
    dit            (dies, latent), (dies, 2) coordinates -> (dies,) equation 13
    reverse        (dies, latent), (dies, 2), (1,) timestep, (dies, latent) noise -> (dies, latent) equation 14
    decoder        (dies, latent) -> (dies, tests)
    known_failure  (dies, features) -> (dies,), ONNX only
"""


def open_graphs(files: Mapping[str, bytes], runtime: RuntimeName) -> Graphs:
    """Each graph is opened when first asked for: scoring needs only two of them."""

    @cache
    def graph(name: str) -> Graph:
        if runtime == "torchscript" and f"{name}.pt" in files:
            return _torchscript(files[f"{name}.pt"])
        return onnx_graph(files[f"{name}.onnx"])

    return graph


def in_batches(graph: Graph, batch: int, *inputs: Floats, all_cores: bool = False) -> Floats:
    """Batches that fit the cache run faster than one large one."""

    def run(start: int) -> Floats:
        return graph(*(array[start : start + batch] for array in inputs))

    starts = range(0, len(inputs[0]), batch)
    return np.concatenate(list(in_parallel(run, starts) if all_cores else map(run, starts)))


def onnx_graph(content: bytes) -> Graph:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read once, at import
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # the cores are shared out by wafer
    options.enable_cpu_mem_arena = False  # an arena would keep the largest wafer's memory for ever
    options.log_severity_level = 3
    # TF32 would move scores by about 1e-3, and with them decisions near the threshold.
    wanted = [("CUDAExecutionProvider", {"use_tf32": "0"}), ("CPUExecutionProvider", {})]
    providers = [provider for provider in wanted if provider[0] in onnxruntime.get_available_providers()]
    try:
        session = onnxruntime.InferenceSession(content, options, providers=providers)
    except Exception as error:  # onnxruntime's errors share no base class
        raise BundleError(f"onnxruntime cannot open one of the model's graphs: {error}") from error
    names = [argument.name for argument in session.get_inputs()]
    return lambda *inputs: np.asarray(session.run(None, dict(zip(names, inputs, strict=False)))[0])


def _torchscript(content: bytes) -> Graph:
    try:
        import torch
    except ImportError as error:
        raise InputError("The torchscript runtime needs torch: install waferscreen with its `train` extra.") from error
    device = "cuda" if torch.cuda.is_available() else "cpu"
    module = torch.jit.load(io.BytesIO(content), map_location=device)

    def run(*inputs: Floats) -> Floats:
        with torch.inference_mode():
            return np.asarray(module(*(torch.tensor(array, device=device) for array in inputs)).cpu())

    return run
