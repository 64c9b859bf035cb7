"""OpenVINO runs trunks on a CPU. The library is imported only once a trunk needs it."""

import hashlib
from contextlib import suppress

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from raycxr.models.cost import is_heavy
from raycxr.models.devices import best_device
from raycxr.models.trunks import Trunk
from raycxr.progress import say
from raycxr.runtimes.graph_cache import graph_file, keep_graph
from raycxr.runtimes.interface import Runtime, StoredTrunk, TrunkFunction
from raycxr.runtimes.precision import FULL_PRECISION, QUANTISED, Precision


class OpenVino(Runtime):
    precisions = (FULL_PRECISION, QUANTISED, "bfloat16")

    def load(self, stored: StoredTrunk) -> TrunkFunction | None:
        if stored.precision == QUANTISED:
            from raycxr.runtimes.int8 import load_int8

            return load_int8(stored.data)
        if best_device().type != "cpu":
            return None
        checksum = stored.checksum or hashlib.sha256(stored.data).hexdigest()
        file = graph_file(stored.model, stored.size, checksum)
        if not file.exists() and not is_heavy(stored.model, stored.size):
            return None
        from raycxr.runtimes.openvino_graph import OpenVinoTrunk, as_arrays, from_arrays, to_graph

        floats = "bf16" if stored.precision == "bfloat16" else "f32"
        with suppress(OSError, SafetensorError):  # it is not in the cache, or no longer
            return OpenVinoTrunk(from_arrays(load_file(file)), floats)
        trunk = stored.module()
        try:
            graph = to_graph(trunk, stored.size)
            loaded = OpenVinoTrunk(graph, floats)
        except Exception as error:  # OpenVINO lacks an operation of some models
            say(
                f"OpenVINO cannot convert {stored.model.architecture} ({type(error).__name__}), "
                "so it runs in PyTorch, which is slower."
            )
            return None
        keep_graph(file, save(as_arrays(graph)))
        return loaded

    def convert(self, trunk: Trunk, samples: np.ndarray, precision: Precision) -> bytes | None:
        from raycxr.runtimes.int8 import quantise

        try:
            return quantise(trunk, samples)
        except Exception as error:  # as above
            say(f"OpenVINO cannot convert this trunk ({type(error).__name__}).")
            return None
