"""Moving batches to the device while it works on the one before."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor


def on_device(batches: Iterator[list[np.ndarray]], device: torch.device) -> Iterator[list[Tensor]]:
    if device.type != "cuda":
        yield from ([torch.from_numpy(array) for array in batch] for batch in batches)
        return
    copying = torch.cuda.Stream(device)

    def fetch() -> list[Tensor]:
        with torch.cuda.stream(copying):
            pinned = [torch.from_numpy(array).pin_memory() for array in next(batches, [])]
            return [tensor.to(device, non_blocking=True) for tensor in pinned]

    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(fetch)
        while tensors := coming.result():
            computing = torch.cuda.current_stream(device)
            computing.wait_stream(copying)
            for tensor in tensors:
                tensor.record_stream(computing)
            coming = thread.submit(fetch)
            yield tensors
