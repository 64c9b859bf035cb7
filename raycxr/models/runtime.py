"""A finished trunk, ready to run. Prediction, feature caches and heat maps all go through this."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np
import torch
from safetensors.torch import load
from torch import Tensor
from torch.utils.flop_counter import FlopCounterMode

from raycxr.errors import InputError
from raycxr.models.devices import best_device, keep_freed_memory
from raycxr.models.settings import ModelSettings
from raycxr.models.trunks import Trunk, build_trunk

# From (images, size, size) of uint8 to feature maps (images, channels, rows, columns).
TrunkRuntime = Callable[[np.ndarray], Tensor]
GPU_BATCH = 32
HEAVY_FLOPS = 3e9


def load_trunk(settings: ModelSettings, size: int, weights: bytes) -> Trunk:
    trunk = build_trunk(settings, size)
    trunk.load_state_dict(load(weights))
    return trunk.eval().requires_grad_(False)


def forward_flops(settings: ModelSettings, size: int) -> int:
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        build_trunk(settings, size).eval()(torch.zeros(1, size, size))
    return counter.get_total_flops()


def is_heavy(settings: ModelSettings, size: int) -> bool:
    """Say whether a faster runtime would repay the seconds that converting to it takes."""
    return forward_flops(settings, size) > HEAVY_FLOPS


def full_precision(settings: ModelSettings, size: int, weights: bytes) -> TrunkRuntime:
    """Return the fastest runtime that gives PyTorch's numbers on this machine."""
    trunk = load_trunk(settings, size, weights)
    if best_device().type == "cpu" and is_heavy(settings, size):
        from raycxr.models.openvino_runtime import OpenVinoRuntime, to_graph

        with suppress(Exception):  # OpenVINO lacks an operation of some of timm's models
            return OpenVinoRuntime(to_graph(trunk, size))
    return TorchRuntime(trunk)


def in_int8(quantised: bytes) -> TrunkRuntime:
    from raycxr.models.int8 import load_int8

    runtime = load_int8(quantised)
    if runtime is None:
        raise InputError(
            "This CPU computes int8 differently from the one that quantised the trunk; use "
            "--precision float32, or set training.precision and ensemble.precision to float32."
        )
    return runtime


class TorchRuntime:
    def __init__(self, trunk: Trunk) -> None:
        keep_freed_memory()
        self.device = best_device()
        self.trunk = trunk.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    @torch.no_grad()
    def __call__(self, pixels: np.ndarray) -> Tensor:
        images = torch.tensor(pixels, device=self.device)
        # One image at a time stays within a CPU's cache. TF32 would set a GPU's numbers apart.
        batches = images.split(GPU_BATCH if self.device.type == "cuda" else 1)
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            return torch.cat([self.trunk(batch) for batch in batches])
