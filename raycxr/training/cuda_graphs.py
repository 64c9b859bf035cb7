"""Replaying a trunk's passes as CUDA graphs.

At the usual batch sizes, Python takes longer to launch a network's kernels than a GPU takes to run
them. Recording them takes about a second, where `torch.compile` takes a minute.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from raycxr.models.network import Network


class _Features(nn.Module):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.trunk, self.features = network.trunk, network.features

    def forward(self, pixels: Tensor) -> Tensor:
        return self.features(pixels)


def recorded_features(network: Network, batch: Tensor) -> Callable[[Tensor], Tensor] | None:
    """Return `network.features` for training on batches of this shape, if the GPU has room."""
    buffers = [(it, it.clone()) for it in network.train().buffers()]
    try:
        recorded: Any = torch.cuda.make_graphed_callables(
            _Features(network), (batch,), allow_unused_input=True
        )
    except torch.OutOfMemoryError:
        recorded = None
    for buffer, before in buffers:  # recording has moved the BatchNorm statistics
        buffer.copy_(before)
    torch.cuda.empty_cache()
    # The graphs keep their memory, and an epoch's last, shorter batches need as much again.
    has_room = torch.cuda.mem_get_info()[0] > 2 * torch.cuda.memory_reserved()
    return recorded if has_room else None
