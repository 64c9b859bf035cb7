"""The optimiser, its learning-rate schedule, and the exponential moving average (EMA)."""

import math
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.lr_scheduler import LambdaLR

from raycxr.training.settings import TrainingSettings

WARM_UP_SHARE = 0.1


def build_optimizer(
    head: list[nn.Parameter], stages: list[list[nn.Parameter]], settings: TrainingSettings
) -> torch.optim.Optimizer:
    trunk = [parameter for stage in stages for parameter in stage]
    groups: list[dict[str, Any]] = []
    for parameters, scale in ((head, settings.head_rate_scale), (trunk, 1.0)):
        for decays in (True, False):  # biases and normalisation gains do not
            chosen = [parameter for parameter in parameters if (parameter.ndim > 1) == decays]
            decay = settings.weight_decay * decays
            peak = settings.learning_rate * scale
            groups += [{"params": chosen, "lr": peak, "weight_decay": decay}] if chosen else []
    if settings.optimizer == "rmsprop":
        return torch.optim.RMSprop(groups, alpha=0.9, eps=1e-7)  # as in Keras
    return torch.optim.Adam(
        groups, fused=True, decoupled_weight_decay=settings.optimizer == "adamw"
    )


def build_scheduler(
    optimizer: torch.optim.Optimizer, settings: TrainingSettings, steps: int, epochs: int, done: int
) -> LambdaLR:
    """Schedule a phase of `epochs` with so many `steps` each, of which `done` epochs are over."""

    def factor(step: int) -> float:
        epoch, within = divmod(done * steps + step, steps)
        decayed = 1 / (1 + settings.rate_decay * epoch)
        if settings.schedule == "constant":
            return decayed
        progress = (epoch + (within + 0.5) / steps) / epochs
        falling = (progress - WARM_UP_SHARE) / (1 - WARM_UP_SHARE)
        if falling < 0:
            return decayed * (progress / WARM_UP_SHARE)
        return decayed * ((1 + math.cos(math.pi * falling)) / 2)

    return LambdaLR(optimizer, factor)


class MovingAverage:
    """A copy of a network whose weights and BatchNorm statistics average over `span` steps."""

    def __init__(self, network: nn.Module, span: float) -> None:
        self.network, self.span = deepcopy(network), span
        self._averages, self._values = _floats(self.network), _floats(network)

    def update(self, step: int) -> None:
        """Take in step number `step`, from 1. Until there are `span` steps, all count alike."""
        # PyTorch's `AveragedModel` would wait for the GPU at every step.
        torch._foreach_lerp_(self._averages, self._values, 1 / max(1, min(self.span, step)))


def _floats(network: nn.Module) -> list[Tensor]:
    return [it for it in network.state_dict().values() if it.is_floating_point()]
