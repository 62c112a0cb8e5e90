"""Runs a bundle's exported graphs."""

import io
import os
from collections.abc import Mapping
from functools import cache
from typing import Literal

import numpy as np

from waferscreen_model.detector.graphs import Graph, Graphs
from waferscreen_model.errors import BundleError, InputError
from waferscreen_model.wafer import Floats

RuntimeName = Literal["onnx", "torchscript"]


def open_graphs(files: Mapping[str, bytes], runtime: RuntimeName, *, cpu_only: bool = False) -> Graphs:
    """Each graph is opened when first asked for, on CUDA where the runtime has it."""

    @cache
    def graph(name: str) -> Graph:
        if runtime == "torchscript" and f"{name}.pt" in files:
            return _torchscript(files[f"{name}.pt"], cpu_only)
        return onnx_graph(files[f"{name}.onnx"], cpu_only)

    return graph


def onnx_graph(content: bytes, cpu_only: bool = False) -> Graph:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read once, at import
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # the cores are shared out by wafer
    options.enable_cpu_mem_arena = False  # an arena would keep the largest wafer's memory for ever
    options.log_severity_level = 3
    # TF32 would move scores by about 1e-3, and with them decisions near the threshold.
    wanted = [("CUDAExecutionProvider", {"use_tf32": "0"}), ("CPUExecutionProvider", {})]
    available = ["CPUExecutionProvider"] if cpu_only else onnxruntime.get_available_providers()
    providers = [provider for provider in wanted if provider[0] in available]
    try:
        session = onnxruntime.InferenceSession(content, options, providers=providers)
    except Exception as error:  # onnxruntime's errors share no base class
        raise BundleError(f"onnxruntime cannot open one of the model's graphs: {error}") from error
    names = [argument.name for argument in session.get_inputs()]
    return lambda *inputs: np.asarray(session.run(None, dict(zip(names, inputs, strict=False)))[0])


def _torchscript(content: bytes, cpu_only: bool) -> Graph:
    try:
        import torch
    except ImportError as error:
        raise InputError("The torchscript runtime needs torch: install waferscreen with its `train` extra.") from error
    device = "cuda" if torch.cuda.is_available() and not cpu_only else "cpu"
    module = torch.jit.load(io.BytesIO(content), map_location=device)

    def run(*inputs: Floats) -> Floats:
        with torch.inference_mode():
            return np.asarray(module(*(torch.tensor(array, device=device) for array in inputs)).cpu())

    return run
