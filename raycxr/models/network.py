"""A member's network while it trains: a trunk and a head, or a head on cached features."""

from collections.abc import Callable
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from raycxr.models.head import Head, pool
from raycxr.models.settings import ModelSettings
from raycxr.models.trunks import Trunk


class Network(nn.Module):
    def __init__(self, settings: ModelSettings, trunk: Trunk | None, head: Head) -> None:
        super().__init__()
        self.settings = settings
        self.trunk = trunk
        self.head = head
        self.trunk_dtype = torch.float32
        self.freeze_batchnorm = False
        self.compiled: dict[int, Callable[[Tensor], Tensor]] = {}  # for training, by batch length
        self.compile_error = ""

    def forward(self, inputs: Tensor, demographics: Tensor, is_pooled: bool = True) -> Tensor:
        """Return the logits of each image or, unless `is_pooled`, of each scored cell."""
        if self.trunk is not None:
            inputs = self._features_compiled_if_possible(inputs)
        return (self.head if is_pooled else self.head.scores)(inputs, demographics)

    def _features_compiled_if_possible(self, pixels: Tensor) -> Tensor:
        if compiled := self.compiled.get(len(pixels)) if self.training else None:
            try:
                return compiled(pixels)
            except torch.OutOfMemoryError:
                raise
            except Exception as error:  # each backend has its own; a real fault comes again below
                self.compile_error = " ".join(str(error).split())[:160]
                self.compiled.clear()
        return self.features(pixels)

    def features(self, pixels: Tensor) -> Tensor:
        assert self.trunk is not None
        is_mixed = self.trunk_dtype != torch.float32
        with torch.autocast(pixels.device.type, self.trunk_dtype, enabled=is_mixed):
            maps = self.trunk(pixels)
        return pool(maps, self.settings.pooling)

    def unfreeze(self, head_only: bool) -> list[list[nn.Parameter]]:
        """Make only the wanted stages of the trunk trainable, and return them, the last first."""
        if self.trunk is None:
            return []
        stages = self.trunk.stages()[::-1]
        wanted = 0 if head_only else self.settings.finetune_stages
        trainable = stages if wanted == "all" or self.settings.is_plain else stages[:wanted]
        self.trunk.requires_grad_(False)
        for stage in trainable:
            for parameter in stage:
                parameter.requires_grad_(True)
        return trainable

    def train(self, mode: bool = True) -> Self:
        """Frozen stages keep their BatchNorm statistics too."""
        super().train(mode)
        for module in self.modules():
            if isinstance(module, _BatchNorm):
                learns = any(parameter.requires_grad for parameter in module.parameters())
                module.train(mode and learns and not self.freeze_batchnorm)
        return self


@torch.no_grad()
def feature_count(trunk: Trunk, settings: ModelSettings, size: int) -> int:
    return pool(trunk.eval()(torch.zeros(1, size, size)), settings.pooling).shape[-1]
