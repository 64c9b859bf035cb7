"""One member of a bundle, loaded to predict."""

from dataclasses import dataclass

import numpy as np
import torch
from safetensors.torch import load
from scipy.special import expit
from torch import Tensor

from raycxr.ensemble.bundle import Bundle, Precision
from raycxr.ensemble.precision import trunk_runtime
from raycxr.models.head import Head, pool


@dataclass(frozen=True)
class MemberOutput:
    probabilities: np.ndarray  # (images, outputs), not calibrated
    maps: Tensor  # the trunk's feature maps


class LoadedMember:
    def __init__(self, bundle: Bundle, size: int, precision: Precision) -> None:
        manifest, files = bundle.manifest, bundle.member(size).files
        self.settings = manifest.model
        self.trunk = trunk_runtime(bundle, size, precision)
        weights = load(bundle.read(files["head"]))
        self.head = Head(self.settings, len(weights["feature_mean"]), len(manifest.outputs))
        self.head.load_state_dict(weights)
        self.head.eval().requires_grad_(False)

    def __call__(self, pixels: np.ndarray, demographics: np.ndarray) -> MemberOutput:
        """Score (images, size, size) of uint8, with each image's `encode_demographics`."""
        maps = self.trunk(pixels)
        logits = self.head(pool(maps, self.settings.pooling).cpu(), torch.tensor(demographics))
        return MemberOutput(expit(logits.double().numpy()), maps)
