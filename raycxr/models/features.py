"""A frozen trunk's pooled features, computed once for all epochs and trials."""

from collections.abc import Callable

import numpy as np
import torch

from raycxr.data.store import Pixels
from raycxr.models.head import pool
from raycxr.models.runtime import full_precision, in_int8
from raycxr.models.settings import ModelSettings


def feature_reader(
    settings: ModelSettings,
    weights: Callable[[], bytes],
    is_int8: bool,
    pixels: Pixels,
    threads: int,
) -> Callable[[np.ndarray], np.ndarray]:
    """Return a function from rows of the store to their features."""
    torch.set_num_threads(threads)
    trunk = in_int8(weights()) if is_int8 else full_precision(settings, pixels.size, weights())
    return lambda rows: pool(trunk(pixels.read(rows)), settings.pooling).cpu().numpy()
