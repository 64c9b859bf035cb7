"""Random changes to a whole batch at once, on the device that holds it."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from raycxr.training.settings import AugmentationSettings

MOST_COPIES = 10


def augment(pixels: Tensor, settings: AugmentationSettings, *masks: Tensor) -> list[Tensor]:
    """Change each of (images, height, width) in its own way, keeping levels from 0 to 255.

    Return them, and then the `masks` (images, channels, rows, columns), moved in the same way.
    """
    if not settings.is_on:
        return [pixels, *masks]
    draws = torch.rand(7, len(pixels), device=pixels.device) * 2 - 1
    images = pixels.float()
    if settings.moves_pixels:
        images = _warp(images[:, None], settings, *draws[:5])[:, 0]
        masks = tuple(_warp(it.float(), settings, *draws[:5]) for it in masks)
    if settings.intensity or settings.contrast:
        gain = 1 + settings.contrast * draws[5]
        offset = 127.5 * (1 - gain) + 255 * settings.intensity * draws[6]
        images = torch.addcmul(offset[:, None, None], images, gain[:, None, None]).clamp_(0, 255)
    return [images, *masks]


def _warp(images: Tensor, settings: AugmentationSettings, *draws: Tensor) -> Tensor:
    flip, rescale, turn, across, down = draws
    mirror = torch.where(flip < 0, -1.0, 1.0) if settings.flip else 1.0
    step = 1 / (1 + settings.rescale * rescale)
    angle = math.radians(settings.rotation) * turn
    cos, sin = step * angle.cos(), step * angle.sin()
    # The grid spans 2, so a shift by `crop` loses half that share of the width: a window of
    # 1 - crop, placed anywhere in the image, is off centre by no more.
    per_column = torch.stack([cos * mirror, sin * mirror], dim=1)[:, None, None]
    per_row = torch.stack([-sin, cos], dim=1)[:, None, None]
    shift = settings.crop * torch.stack([across, down], dim=1)[:, None, None]
    size = images.shape[-1]
    axis = (torch.arange(size, device=images.device) * 2 + 1) / size - 1
    # One broadcast sum, which is several times faster than `affine_grid`.
    grid = per_column * axis[None, :, None] + (per_row * axis[:, None, None] + shift)
    return functional.grid_sample(images, grid, align_corners=False)


def mix(tensors: list[Tensor], alpha: float) -> list[Tensor]:
    """Blend each example with its neighbour (mixup). A label unknown in either stays unknown."""
    concentration = torch.full((len(tensors[0]),), alpha, device=tensors[0].device)
    shares = torch.distributions.Beta(concentration, concentration, validate_args=False).sample()
    return [
        torch.lerp(values.roll(1, 0), values, shares.view(-1, *[1] * (values.ndim - 1)))
        for values in map(Tensor.float, tensors)
    ]


def oversampling_copies(labels: np.ndarray, prevalence: float) -> np.ndarray:
    """Say how often an epoch shows each example, to lift rare findings towards `prevalence`."""
    is_positive = labels == 1
    lift = prevalence * len(labels) / is_positive.sum(axis=0).clip(min=1)
    return (is_positive * lift).max(axis=1).round().clip(1, MOST_COPIES).astype(np.int64)
