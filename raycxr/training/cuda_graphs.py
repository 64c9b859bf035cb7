"""Replaying a trunk's passes as CUDA graphs.

At the usual batch sizes, Python takes longer to launch a network's kernels than a GPU takes to run
them. Recording them takes about a second, where `torch.compile` takes a minute.
"""

import gc
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import cast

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
    """Return `network.features` for training on batches of this shape, if it can be recorded."""
    free_gpu_memory()  # an earlier graph must not be collected while this one is recorded
    buffers = [(it, it.clone()) for it in network.train().buffers()]
    recorded = None
    with suppress(torch.OutOfMemoryError):
        if not _waits_for_the_gpu(network, batch):
            recorded = torch.cuda.make_graphed_callables(
                _Features(network), (batch,), allow_unused_input=True
            )
    for buffer, before in buffers:  # those passes have moved the BatchNorm statistics
        buffer.copy_(before)
    torch.cuda.empty_cache()
    # The graphs keep their memory, and an epoch's last, shorter batches need as much again.
    if torch.cuda.mem_get_info()[0] < 2 * torch.cuda.memory_reserved():
        recorded = None
        free_gpu_memory()
    return cast("Callable[[Tensor], Tensor] | None", recorded)


def free_gpu_memory() -> None:
    """Recorded graphs stand in reference cycles, so dropping them is not enough."""
    if torch.cuda.is_initialized():
        gc.collect()
        torch.cuda.empty_cache()


@torch.no_grad()
def _waits_for_the_gpu(network: Network, batch: Tensor) -> bool:
    """Such a trunk cannot be recorded, and a recording that fails spoils the process."""
    try:
        with warnings.catch_warnings(action="ignore"):  # torch calls this check a prototype
            torch.cuda.set_sync_debug_mode("error")
        network.features(batch)
    except RuntimeError:
        return True
    finally:
        torch.cuda.set_sync_debug_mode("default")
    return False
