"""A whole bundle as one plain PyTorch module, with its resizing and calibration."""

import cv2
import numpy as np
import torch
from torch import Tensor, nn

from raycxr.errors import InputError
from raycxr.inference.bundle import Bundle, Member
from raycxr.inference.calibration import SMALLEST_PROBABILITY
from raycxr.inference.member import load_head
from raycxr.inference.precision import stored_trunk
from raycxr.models.demographics import DEMOGRAPHIC_FIELDS
from raycxr.models.network import Network
from raycxr.runtimes.precision import FULL_PRECISION


class Ensemble(nn.Module):
    """From grey levels (images, S, S), S the largest size, to probabilities (images, findings).

    `members` holds each member's network, with its `trunk` and its `head`. It never abstains.
    """

    weights: Tensor
    slopes: Tensor
    intercepts: Tensor

    def __init__(self, bundle: Bundle) -> None:
        super().__init__()
        if bundle.manifest.pca_components:
            raise InputError(
                "This bundle compresses each image by PCA first, which a network cannot; train one "
                "without pca_components."
            )
        fit = bundle.manifest.fits[FULL_PRECISION]
        points = fit.points
        self.findings, self.size = list(points), bundle.sizes[-1]
        self.thresholds = {name: it.threshold for name, it in points.items()}
        self.members = nn.ModuleList(_network(bundle, it) for it in bundle.members)
        self.shrinkers = nn.ModuleList(
            nn.Identity() if it.size == self.size else Shrinker(self.size, it.size)
            for it in bundle.members
        )
        weights = torch.tensor([fit.weights.get(it.id, 1.0) for it in bundle.members])
        self.register_buffer("weights", weights.view(-1, 1, 1) / weights.sum())
        self.register_buffer("slopes", torch.tensor([it.slope for it in points.values()]))
        self.register_buffer("intercepts", torch.tensor([it.intercept for it in points.values()]))
        self.eval()

    def forward(self, pixels: Tensor, demographics: Tensor | None = None) -> Tensor:
        """Without `demographics`, age, sex and view count as unknown."""
        if pixels.ndim != 3 or pixels.shape[1:] != (self.size, self.size):
            raise InputError(f"Give grey levels of the shape (images, {self.size}, {self.size}).")
        levels = pixels.float()
        if demographics is None:
            demographics = levels.new_zeros(levels.shape[0], DEMOGRAPHIC_FIELDS)
        pairs = zip(self.members, self.shrinkers, strict=True)
        logits = torch.stack([member(shrink(levels), demographics) for member, shrink in pairs])
        log_odds = self._log_mean_probability(logits) - self._log_mean_probability(-logits)
        return torch.sigmoid(self.slopes * log_odds + self.intercepts)

    def _log_mean_probability(self, logits: Tensor) -> Tensor:
        # ONNX Runtime's own sigmoid is too coarse near 0 to take a logarithm of.
        probabilities = 1 / (1 + (-logits).clamp(max=80).exp())
        return (self.weights * probabilities).sum(dim=0).clamp(min=SMALLEST_PROBABILITY).log()


class Shrinker(nn.Module):
    """Gives the grey levels of `imaging.resize`, which averages over areas and rounds."""

    shares: Tensor

    def __init__(self, size: int, smaller: int) -> None:
        super().__init__()
        identity = np.eye(size, dtype=np.float32)
        shares = cv2.resize(identity, (size, smaller), interpolation=cv2.INTER_AREA)
        self.register_buffer("shares", torch.from_numpy(shares), persistent=False)
        self.rounds_halves_up = size == 2 * smaller  # as OpenCV does for this ratio alone

    def forward(self, levels: Tensor) -> Tensor:
        exact = self.shares @ (levels @ self.shares.T)
        rounded = (exact + 0.5).floor() if self.rounds_halves_up else exact.round()
        return exact + (rounded - exact).detach()  # gradients pass, for saliency maps


def _network(bundle: Bundle, member: Member) -> Network:
    trunk = stored_trunk(bundle, member, FULL_PRECISION).module()
    return Network(bundle.model_of(member), trunk, load_head(bundle, member)).requires_grad_()
