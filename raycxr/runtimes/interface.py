"""What a runtime offers. To add one, subclass `Runtime` and list it in `registry.RUNTIMES`."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from safetensors.torch import load
from torch import Tensor

from raycxr.models.settings import ModelSettings
from raycxr.models.trunks import Trunk, build_trunk
from raycxr.runtimes.precision import FULL_PRECISION, Precision

# From (images, size, size) of uint8 to feature maps (images, channels, rows, columns).
TrunkFunction = Callable[[np.ndarray], Tensor]


@dataclass(frozen=True)
class StoredTrunk:
    model: ModelSettings
    size: int
    data: bytes  # safetensors: PyTorch's weights, or a runtime's own quantised form
    precision: Precision = FULL_PRECISION
    checksum: str | None = None  # the SHA-256 of `data`, where that is known already

    def module(self) -> Trunk:
        """Build the PyTorch module of a trunk that is not quantised."""
        trunk = build_trunk(self.model, self.size)
        trunk.load_state_dict(load(self.data))
        return trunk.eval().requires_grad_(False)


class Runtime(ABC):
    """A library that runs finished trunks."""

    precisions: tuple[Precision, ...]

    @abstractmethod
    def load(self, stored: StoredTrunk) -> TrunkFunction | None:
        """Return None to leave this trunk, on this machine, to the next runtime."""

    def convert(self, trunk: Trunk, samples: np.ndarray, precision: Precision) -> bytes | None:
        """Return the trunk in a reduced precision, or None where that would not be faithful."""
        return None
