"""A trunk with 8-bit convolutions and linear layers, for CPUs."""

import numpy as np
from safetensors.numpy import load, save

from raycxr.data.phantoms import phantom
from raycxr.models.head import pool
from raycxr.models.trunks import Trunk
from raycxr.runtimes.int8_layers import quantise_layers
from raycxr.runtimes.openvino_graph import OpenVinoTrunk, as_arrays, from_arrays, to_graph

# Features further than this from full precision, against their spread between images, are useless.
LARGEST_NOISE = 0.25
CHECKED_SAMPLES = 8
# A machine may be this much further from full precision than the one that made the trunk.
TOLERANCE = 1.5


def quantise(trunk: Trunk, samples: np.ndarray) -> bytes | None:
    """Return the trunk's int8 form as safetensors, or None where it has no faithful one."""
    size = samples.shape[-1]
    graph = to_graph(trunk, size)
    probe = phantom(0, size).pixels[np.newaxis]
    checked = np.concatenate([probe, samples[-CHECKED_SAMPLES:]])
    original = graph.clone()
    if not quantise_layers(graph, samples):
        return None
    exact = _features(OpenVinoTrunk(original), checked)
    errors = _features(OpenVinoTrunk(graph), checked) - exact
    if not errors[1:].std() <= LARGEST_NOISE * np.sqrt(exact[1:].var(axis=0).mean()):
        return None
    return save({**as_arrays(graph), "probe": probe, "exact": exact[0], "error": errors[0]})


def load_int8(data: bytes) -> OpenVinoTrunk | None:
    """Return None on a CPU that gives other numbers, as those without VNNI instructions can."""
    parts = load(data)
    runtime = OpenVinoTrunk(from_arrays(parts))
    error = _features(runtime, parts["probe"])[0] - parts["exact"]
    return runtime if np.linalg.norm(error) <= TOLERANCE * np.linalg.norm(parts["error"]) else None


def _features(runtime: OpenVinoTrunk, pixels: np.ndarray) -> np.ndarray:
    return pool(runtime(pixels), "average").numpy()
