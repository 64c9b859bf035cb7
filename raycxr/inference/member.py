"""One member of a bundle, loaded to predict."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from safetensors.torch import load
from scipy.special import expit
from torch import Tensor
from torch.nn import functional

from raycxr.inference.bundle import Bundle, Member
from raycxr.inference.combining import Reading
from raycxr.inference.feature_detector import FeatureDetector
from raycxr.inference.frontal_network import FrontalNetwork
from raycxr.inference.out_of_distribution import FrontalCheck
from raycxr.inference.precision import stored_trunk
from raycxr.models.head import GRID_SIDE, Head, pool
from raycxr.runtimes.precision import Precision
from raycxr.runtimes.registry import load_trunk

_GRID, _CHANNEL_GROUPS = 4, 32


class LoadedMember:
    def __init__(self, bundle: Bundle, member_id: str, precision: Precision) -> None:
        manifest, member = bundle.manifest, bundle.member(member_id)
        model = bundle.model_of(member)
        self.size, self.pooling = member.size, model.pooling
        self.trunk = load_trunk(stored_trunk(bundle, member, precision))
        self.head = load_head(bundle, member)
        fit = manifest.fits.get(precision)  # there is none while this precision is being fitted
        # The first member, which has the smallest images, runs the check for the whole bundle.
        self.ood_detector = fit.abstention if fit and member == bundle.members[0] else None
        if isinstance(self.ood_detector, FrontalCheck):
            self._frontal_network = FrontalNetwork.of(self.ood_detector.weights)

    def __call__(
        self, pixels: np.ndarray, demographics: np.ndarray, explain: Sequence[int] = ()
    ) -> Reading:
        """Read (images, size, size) of uint8, with each image's `encode_demographics`."""
        maps = self.trunk(pixels)
        reading = self.read_maps(maps, demographics, explain)
        return self._checked(reading, pixels, maps)

    def read_maps(
        self, maps: Tensor, demographics: np.ndarray, explain: Sequence[int] = ()
    ) -> Reading:
        """Run the head alone, which never abstains."""
        features, fields = pool(maps, self.pooling).cpu(), torch.tensor(demographics)
        return Reading(
            probabilities=expit(self.head(features, fields).double().numpy()),
            abstained=[None] * len(maps),
            evidence=self._evidence(maps, features, fields, explain) if explain else {},
        )

    def embed(self, pixels: np.ndarray) -> np.ndarray:
        """Return (images, features): what the head sees, averaged over any cells or regions."""
        keeps_cells = self.pooling in ("log-sum-exp", "flatten", "max+grid")
        return pool(self.trunk(pixels), "average" if keeps_cells else self.pooling).cpu().numpy()

    def _checked(self, reading: Reading, pixels: np.ndarray, maps: Tensor) -> Reading:
        check = self.ood_detector
        if isinstance(check, FrontalCheck):
            seen = self._frontal_network.look_at(pixels)
            novelty = check.appearance.novelty(seen.features) if check.appearance else None
            return replace(reading, abstained=check.reasons(seen), novelty=novelty)
        if isinstance(check, FeatureDetector):
            return replace(reading, abstained=check.reasons(_summary(maps)))
        return reading

    def _evidence(
        self, maps: Tensor, features: Tensor, fields: Tensor, explain: Sequence[int]
    ) -> dict[int, np.ndarray]:
        if self.pooling == "log-sum-exp":  # each cell's own share of the odds
            shares = self.head.scores(features, fields).softmax(dim=1).unflatten(1, maps.shape[2:])
            return {output: shares[..., output].contiguous().numpy() for output in explain}
        with torch.enable_grad():
            logits = self.head(features.requires_grad_(), fields)
            slopes = {output: _slopes(logits[:, output], features) for output in explain}
        return {output: self._weighed(maps, it) for output, it in slopes.items()}

    def _weighed(self, maps: Tensor, slopes: Tensor) -> np.ndarray:
        """Weigh each cell's features by their pull on the logit, as Grad-CAM does."""
        images, channels, rows, columns = maps.shape
        cells = maps.float().permute(0, 2, 3, 1)
        slopes = slopes.to(maps.device)
        if self.pooling == "flatten":
            return (cells * slopes.view(cells.shape)).sum(dim=3).cpu().numpy()
        if self.pooling == "max+grid":  # each region has a pull of its own
            regions = slopes[:, channels:].view(images, channels, GRID_SIDE**2)
            pulls = GRID_SIDE**2 * regions + slopes[:, :channels, None]
            by_region = cells.reshape(images, rows * columns, channels) @ pulls
            down, across = (
                ((torch.arange(it) + 0.5) * GRID_SIDE / it).long() for it in (rows, columns)
            )
            own = (GRID_SIDE * down[:, None] + across).view(1, -1, 1).expand(images, -1, 1)
            return by_region.cpu().gather(2, own).view(images, rows, columns).numpy()
        weights = slopes.view(images, -1, channels).sum(dim=1)  # over the kinds of pooling
        weighed = cells.reshape(images, rows * columns, channels) @ weights.unsqueeze(2)
        return weighed.view(images, rows, columns).cpu().numpy()


def load_head(bundle: Bundle, member: Member) -> Head:
    weights = load(bundle.read(member.files["head"]))
    head = Head(bundle.model_of(member), len(weights["feature_mean"]), len(bundle.manifest.outputs))
    head.load_state_dict(weights)
    return head.eval().requires_grad_(False)


def _slopes(logits: Tensor, features: Tensor) -> Tensor:
    # `autograd.grad` fails under the global hooks of another thread that is loading a trunk.
    features.grad = torch.zeros_like(features)
    logits.sum().backward(retain_graph=True, inputs=[features])
    return features.grad


def _summary(maps: Tensor) -> np.ndarray:
    """Summarise feature maps for a `FeatureDetector`: what is in an image, and roughly where."""
    cells = functional.adaptive_avg_pool2d(maps.float(), _GRID).flatten(2).transpose(1, 2)
    layout = functional.adaptive_avg_pool1d(_evened(cells), min(_CHANNEL_GROUPS, cells.shape[2]))
    return torch.cat([_evened(cells.mean(dim=1)), layout.flatten(1)], dim=1).cpu().numpy()


def _evened(activations: Tensor) -> Tensor:
    """Shorten their long tails, since the check takes them to be Gaussian."""
    return activations.sign() * activations.abs().sqrt()
