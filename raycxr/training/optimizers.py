"""The optimiser and its learning rate over time."""

import math
from typing import Any

import torch
from torch import nn

from raycxr.training.settings import TrainingSettings

WARM_UP_SHARE = 0.1


def build_optimizer(
    head: list[nn.Parameter], stages: list[list[nn.Parameter]], settings: TrainingSettings
) -> torch.optim.Optimizer:
    """Each group keeps its `peak` rate, which `set_rate` scales at every step."""
    trunk = [parameter for stage in stages for parameter in stage]
    groups: list[dict[str, Any]] = []
    for parameters, scale in ((head, settings.head_rate_scale), (trunk, 1.0)):
        for decays in (True, False):  # biases and normalisation gains do not
            chosen = [parameter for parameter in parameters if (parameter.ndim > 1) == decays]
            decay = settings.weight_decay * decays
            peak = settings.learning_rate * scale
            groups += [{"params": chosen, "peak": peak, "weight_decay": decay}] if chosen else []
    if settings.optimizer == "rmsprop":
        return torch.optim.RMSprop(groups, alpha=0.9, eps=1e-7)  # as in Keras
    return torch.optim.Adam(
        groups, fused=True, decoupled_weight_decay=settings.optimizer == "adamw"
    )


def set_rate(
    optimizer: torch.optim.Optimizer, epoch: float, epochs: int, settings: TrainingSettings
) -> None:
    """Set the rate for the point `epoch`, a fraction, in a phase of `epochs`."""
    factor = 1 / (1 + settings.rate_decay * math.floor(epoch))
    if settings.schedule == "cosine":
        progress = epoch / epochs
        falling = (progress - WARM_UP_SHARE) / (1 - WARM_UP_SHARE)
        factor *= progress / WARM_UP_SHARE if falling < 0 else (1 + math.cos(math.pi * falling)) / 2
    for group in optimizer.param_groups:
        group["lr"] = group["peak"] * factor


@torch.no_grad()
def move_towards(average: nn.Module, network: nn.Module, share: float) -> None:
    """Take one step of a running average of the weights and the BatchNorm statistics."""
    old, new = (
        [it for it in (*module.parameters(), *module.buffers()) if it.is_floating_point()]
        for module in (average, network)
    )
    torch._foreach_lerp_(old, new, share)
