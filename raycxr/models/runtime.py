"""A finished trunk, ready to run. Prediction, feature caches and heat maps all go through this."""

from collections.abc import Callable

import numpy as np
import torch
from safetensors.torch import load
from torch import Tensor

from raycxr.models.devices import best_device, keep_freed_memory
from raycxr.models.settings import ModelSettings
from raycxr.models.trunks import Trunk, build_trunk

# From (images, size, size) of uint8 to feature maps (images, channels, rows, columns).
TrunkRuntime = Callable[[np.ndarray], Tensor]
GPU_BATCH = 32


def load_trunk(settings: ModelSettings, size: int, weights: bytes) -> Trunk:
    trunk = build_trunk(settings, size)
    trunk.load_state_dict(load(weights))
    return trunk.eval().requires_grad_(False)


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
