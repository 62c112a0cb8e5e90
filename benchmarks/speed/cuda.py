"""Training and scoring on a GPU, and whether a bundle trained there decides the same on the CPU."""

from functools import partial

import numpy as np
import torch

from benchmarks.speed.bench import MEDIUM, Bench, command, row, seconds
from benchmarks.speed.scoring import score_all
from waferscreen_model.scoring.model import Model


def cuda(bench: Bench) -> list[dict]:
    if not torch.cuda.is_available():
        print("No CUDA device: the GPU was not measured.")
        return []
    source, wafers, rows = bench.parquet(MEDIUM, "TRAIN"), bench.lot(MEDIUM), []
    for preset in ("default", "paper"):
        folder = bench.work / "models" / f"cuda-{preset}"
        run = command("train", source, "--product", "demo", "--out", folder, "--preset", preset, "--device", "cuda")
        # TorchScript runs on CUDA; the plain onnxruntime package has only the CPU.
        on_gpu, on_cpu = Model.load(folder, "torchscript"), Model.load(folder, "onnx")
        same = np.mean(score_all(on_gpu, wafers) == score_all(on_cpu, wafers))
        times = [seconds(partial(score_all, model, wafers)) for model in (on_gpu, on_cpu)]
        rows.append(row(f"`train --preset {preset}` on CUDA, {MEDIUM}", run.seconds))
        rows.append(row(f"Score {MEDIUM} with {preset} on CUDA", times[0], "CPU", times[1], same_decisions=same))
    return rows
