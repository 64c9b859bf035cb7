"""How much arithmetic a trunk does."""

import torch

from raycxr.models.settings import ModelSettings
from raycxr.models.trunks import build_trunk

HEAVY_FLOPS = 3e9


def forward_flops(settings: ModelSettings, size: int) -> int:
    from torch.utils.flop_counter import FlopCounterMode  # slow to import

    with torch.device("cpu" if settings.is_own_code else "meta"):  # which may load real weights
        trunk, pixels = build_trunk(settings, size).eval(), torch.zeros(1, size, size)
        with FlopCounterMode(display=False) as counter:
            trunk(pixels)
    return counter.get_total_flops()


def is_heavy(settings: ModelSettings, size: int) -> bool:
    """Say whether a faster runtime would repay the seconds that converting to it takes.

    A user's own module stays in PyTorch, since tracing it could silently fix one of its branches.
    """
    return not settings.is_own_code and forward_flops(settings, size) > HEAVY_FLOPS
