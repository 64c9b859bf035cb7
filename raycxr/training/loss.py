"""Binary cross-entropy with positive weights. Labels are 1, 0 or NaN (unknown)."""

from torch import Tensor
from torch.nn import functional


def positive_weights(labels: Tensor, scale: float) -> Tensor:
    """Return (N / n_i) ** scale for each class: 0 is unweighted, 1 is inverse frequency."""
    known = (~labels.isnan()).sum(dim=0).clamp(min=1)
    return (known / labels.nansum(dim=0).clamp(min=1)) ** scale


def summed_loss(logits: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
    """Sum -(w y log p + (1 - y) log(1 - p)) over each output's known labels."""
    losses = functional.binary_cross_entropy_with_logits(
        logits, labels.nan_to_num(), pos_weight=weights, reduction="none"
    )
    return losses.masked_fill(labels.isnan(), 0).sum(dim=0)


def best_constant_logits(labels: Tensor, weights: Tensor) -> Tensor:
    """Return the logits that minimise the loss for a model that sees nothing."""
    return (weights * (labels.nansum(dim=0) + 1) / ((1 - labels).nansum(dim=0) + 1)).log()
