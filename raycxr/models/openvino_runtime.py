"""A trunk in OpenVINO, which on a CPU runs about twice as fast as in PyTorch."""

import os
import threading
import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor

from raycxr.models.trunks import Trunk

os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"  # read on import
import openvino as ov
from openvino._offline_transformations import apply_moc_transformations


def to_graph(trunk: Trunk, size: int) -> ov.Model:
    """Trace a trunk for one image, and fold its normalisations into its convolutions."""
    example = torch.zeros(1, size, size, dtype=torch.uint8)
    with warnings.catch_warnings(action="ignore"):  # tracing notes each branch on a shape
        graph = ov.convert_model(trunk, example_input=example, input=[tuple(example.shape)])
    apply_moc_transformations(graph, False)
    return graph


def compile_graph(graph: ov.Model) -> Any:
    options = {
        "INFERENCE_PRECISION_HINT": "f32",  # newer CPUs would otherwise compute in bfloat16
        "INFERENCE_NUM_THREADS": torch.get_num_threads(),
        "ENABLE_CPU_PINNING": False,  # other processes share the cores
        "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0,
    }
    return ov.Core().compile_model(graph, "CPU", options)


class OpenVinoRuntime:
    def __init__(self, graph: ov.Model) -> None:
        self.request = compile_graph(graph).create_infer_request()
        self.in_use = threading.Lock()

    def __call__(self, pixels: np.ndarray) -> Tensor:
        with self.in_use:
            maps = [self.request.infer(image[np.newaxis])[0] for image in pixels]
        return torch.from_numpy(maps[0] if len(maps) == 1 else np.concatenate(maps))
