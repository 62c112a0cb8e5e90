"""How the detector calls its networks, whichever runtime executes them."""

from collections.abc import Callable

import numpy as np

from waferscreen_model.parallel import in_parallel
from waferscreen_model.wafer import Floats, Wafer

Graph = Callable[..., Floats]
Graphs = Callable[[str], Graph]
"""Gives a graph by its name. Equations are those of Diffuse to Detect.

    encoder        (tests, dies) -> (dies, latent)
    dit            (dies, latent), (dies, 2) coordinates -> (dies,) equation 13
    reverse        (dies, latent), (dies, 2), (1,) timestep, (dies, latent) noise -> (dies, latent) equation 14
    decoder        (dies, latent) -> (dies, tests)
    size_encoder   (tests, dies) -> (dies, latent)
    size_dit       (dies, latent), (dies,) energy -> (dies,) squared distance to the nearest healthy die
    known_failure  (dies, features) -> (dies,), ONNX only
"""

_REVERSE_STEPS = 100


def in_batches(graph: Graph, batch: int, *inputs: Floats, all_cores: bool = False) -> Floats:
    """Batches that fit the cache run faster than one large one."""

    def run(start: int) -> Floats:
        return graph(*(array[start : start + batch] for array in inputs))

    starts = range(0, len(inputs[0]), batch)
    return np.concatenate(list(in_parallel(run, starts) if all_cores else map(run, starts)))


def coordinates(dies: Wafer) -> Floats:
    """(dies, 2), with (0, 0) for a die that has none."""
    return np.asarray(np.column_stack((dies.die_x, dies.die_y)) * dies.located[:, None], np.float32)


def denoised(graphs: Graphs, latent: Floats, place: Floats) -> Floats:
    """Equation 14, step after step, with seeded noise so that the same die always gives the same answer."""
    rng = np.random.default_rng(0)
    for timestep in range(_REVERSE_STEPS, 0, -1):
        noise = rng.standard_normal(latent.shape, np.float32)
        latent = graphs("reverse")(latent, place, np.array([timestep], np.float32), noise)
    return latent
