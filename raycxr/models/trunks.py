"""Trunks turn grey images, with levels from 0 to 255, into feature maps."""

from __future__ import annotations

import math
from copy import deepcopy
from statistics import fmean
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from raycxr.errors import InputError
from raycxr.models.settings import ModelSettings


class Trunk(nn.Module):
    """Takes (images, height, width) and returns (images, channels, rows, columns)."""

    mean, std = 0.5, 0.25
    licence: str | None = None

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        self.mirrors = settings.mirror

    def forward(self, pixels: Tensor) -> Tensor:
        if self.mirrors and not self.training:
            return (self.one_view(pixels) + self.one_view(pixels.flip(2)).flip(3)) / 2
        return self.one_view(pixels)

    def one_view(self, pixels: Tensor) -> Tensor:
        scaled = pixels.float() * (1 / (255 * self.std)) - self.mean / self.std
        # Adding the channel last gives channels-last strides without a copy.
        return self.maps(scaled.unsqueeze(3).permute(0, 3, 1, 2))

    def maps(self, images: Tensor) -> Tensor:
        raise NotImplementedError

    def stages(self) -> list[list[nn.Parameter]]:
        """Group the parameters from the input to the output."""
        return [list(self.parameters())]


class PlainCnn(Trunk):
    def __init__(self, settings: ModelSettings, size: int) -> None:
        super().__init__(settings)
        if size < 2**settings.conv_layers:
            raise InputError(
                f"{settings.conv_layers} convolution layers halve a {size} px image to nothing; "
                "lower model.conv_layers or raise the sizes."
            )
        layers: list[nn.Module] = []
        for depth in range(settings.conv_layers):
            convolution = nn.Conv2d(
                settings.filters if depth else 1, settings.filters, 3, padding=1
            )
            nn.init.kaiming_normal_(convolution.weight, a=1)
            # Pooling and ReLU commute, and this order leaves ReLU a quarter of the work.
            layers += [convolution, nn.MaxPool2d(2), nn.ReLU()]
        self.layers = nn.Sequential(*layers)

    def maps(self, images: Tensor) -> Tensor:
        return self.layers(images)


class Backbone(Trunk):
    """Any of timm's models, with its first layer folded to one channel."""

    def __init__(self, settings: ModelSettings, size: int, **loading: Any) -> None:
        import timm  # takes over a second, which training a head on cached features never needs

        super().__init__(settings)
        name = settings.architecture
        options: dict[str, Any] = {"in_chans": 1, "num_classes": 0}
        self.input_size = size
        config = timm.get_pretrained_cfg(name)
        if config and config.fixed_input_size:
            with torch.device("meta"):
                embedding = getattr(timm.create_model(name), "patch_embed", None)
            patch = getattr(embedding, "patch_size", (1,))[0]
            self.input_size = options["img_size"] = patch * round(size / patch)
        self.model: Any = timm.create_model(name, **options, **loading)
        self.dropped_stages = dropped = settings.dropped_stages
        self.read_stages = list(range(-dropped - settings.feature_stages, -dropped))
        trained_with = cast(dict[str, Any], self.model.pretrained_cfg)
        self.mean, self.std = fmean(trained_with["mean"]), fmean(trained_with["std"])
        if settings.weights == "pretrained":
            self.licence = trained_with.get("license")

    def maps(self, images: Tensor) -> Tensor:
        if images.shape[-1] != self.input_size:
            images = functional.interpolate(images, self.input_size, mode="bilinear")
        if self.read_stages == [-1]:
            return self._as_maps(self.model.forward_features(images))
        if self.dropped_stages:
            *earlier, last = self.model.forward_intermediates(
                images, self.read_stages, stop_early=True, intermediates_only=True
            )
        else:
            features, (*earlier, _) = self.model.forward_intermediates(images, self.read_stages)
            last = self._as_maps(features)
        return torch.cat([*(_max_pooled(it, last.shape[2]) for it in earlier), last], dim=1)

    def _as_maps(self, features: Tensor) -> Tensor:
        if features.ndim == 3:  # a transformer's tokens, those of the patches last
            patches = features[:, getattr(self.model, "num_prefix_tokens", 0) :]
            side = math.isqrt(patches.shape[1])
            return patches.unflatten(1, (side, side)).permute(0, 3, 1, 2)
        is_channels_last = getattr(self.model, "output_fmt", None) == "NHWC"
        return features.permute(0, 3, 1, 2) if is_channels_last else features

    def stages(self) -> list[list[nn.Parameter]]:
        from timm.models._manipulate import group_with_matcher

        # The last group holds what no pattern names, such as a closing normalisation. The marker
        # makes sure that there is one; it then joins the last stage.
        named = [*self.model.named_parameters(), ("?", None)]
        matcher = self.model.group_matcher(coarse=True)
        *groups, rest = group_with_matcher(iter(named), matcher, return_values=True).values()
        groups = groups or [[]]
        groups[-1] += rest[:-1]
        if not self.dropped_stages:
            return groups
        used = self._used_parameters()  # timm's groups need not end where its stages do
        return [kept for group in groups if (kept := [it for it in group if it in used])]

    def _used_parameters(self) -> set[nn.Parameter]:
        twin = deepcopy(self).cpu().eval().requires_grad_(True)
        twin.zero_grad()
        twin(torch.zeros(1, self.input_size, self.input_size)).sum().backward()
        pairs = zip(self.parameters(), twin.parameters(), strict=True)
        return {own for own, copy in pairs if copy.grad is not None}


def _max_pooled(maps: Tensor, side: int) -> Tensor:
    stride, rest = divmod(int(maps.shape[2]), int(side))
    if rest:
        return functional.adaptive_max_pool2d(maps, side)
    return functional.max_pool2d(maps, stride)  # the same, but many times faster in OpenVINO


def build_trunk(settings: ModelSettings, size: int) -> Trunk:
    """Build a trunk with random weights. This needs no network."""
    return PlainCnn(settings, size) if settings.is_plain else Backbone(settings, size)
