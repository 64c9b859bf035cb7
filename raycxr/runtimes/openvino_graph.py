"""A trunk in OpenVINO, which on a CPU runs about twice as fast as in PyTorch."""

import os
import tempfile
import threading
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from raycxr.models.trunks import Trunk

os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"  # read on import
import openvino as ov
from openvino._offline_transformations import apply_moc_transformations

MOST_STREAMS = 8


def to_graph(trunk: Trunk, size: int) -> ov.Model:
    """Trace a trunk for one image, and fold its normalisations into its convolutions."""
    example = torch.zeros(1, size, size, dtype=torch.uint8)
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        # This inlines any autocast block, whose arguments OpenVINO would take in the wrong order.
        program = torch.export.export(trunk, (example,)).run_decompositions({})
    graph = ov.convert_model(program, input=[tuple(example.shape)])
    apply_moc_transformations(graph, False)
    return graph


def as_arrays(graph: ov.Model) -> dict[str, np.ndarray]:
    with tempfile.TemporaryDirectory() as folder:
        ov.save_model(graph, Path(folder, "trunk.xml"), compress_to_fp16=False)
        return {it: np.fromfile(Path(folder, f"trunk.{it}"), np.uint8) for it in ("xml", "bin")}


def from_arrays(parts: dict[str, np.ndarray]) -> ov.Model:
    return ov.Core().read_model(parts["xml"].tobytes(), parts["bin"].tobytes())


def compile_graph(graph: ov.Model, threads: int, streams: int = 1, floats: str = "f32") -> Any:
    options = {
        "INFERENCE_PRECISION_HINT": floats,  # newer CPUs would otherwise always take bfloat16
        "INFERENCE_NUM_THREADS": threads,
        "NUM_STREAMS": streams,
        "ENABLE_CPU_PINNING": False,  # other processes share the cores
        "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0,
        "SNIPPETS_MODE": "DISABLE",  # they would keep a shortcut's sum out of its convolution
    }
    return ov.Core().compile_model(graph, "CPU", options)


class OpenVinoTrunk:
    """Puts all threads on a single image, and for a batch, which is faster, images side by side."""

    def __init__(self, graph: ov.Model, floats: str = "f32") -> None:
        # The convolutions work with channels last, so the maps are handed over that way.
        steps = ov.preprocess.PrePostProcessor(graph.clone())
        steps.output().postprocess().convert_layout([0, 2, 3, 1])
        self.graph, self.threads = steps.build(), torch.get_num_threads()
        self.floats, self.in_use = floats, threading.Lock()
        self.queues: dict[int, ov.AsyncInferQueue] = {}
        self._queue(1)  # a graph that cannot be compiled fails here

    def _queue(self, streams: int) -> ov.AsyncInferQueue:
        if streams not in self.queues:
            compiled = compile_graph(self.graph, self.threads, streams, self.floats)
            self.queues[streams] = ov.AsyncInferQueue(compiled, streams)
            self.queues[streams].set_callback(_keep_maps)
        return self.queues[streams]

    def __call__(self, pixels: np.ndarray) -> Tensor:
        streams = min(self.threads, MOST_STREAMS)
        with self.in_use:
            queue = self._queue(streams if len(pixels) >= streams else 1)
            maps = np.empty((len(pixels), *list(self.graph.output().shape)[1:]), np.float32)
            for image, place in zip(pixels, maps, strict=True):
                queue.start_async(image[np.newaxis], place)
            queue.wait_all()
        return torch.from_numpy(maps).permute(0, 3, 1, 2)


def _keep_maps(request: ov.InferRequest, place: np.ndarray) -> None:
    place[:] = request.get_output_tensor().data[0]
