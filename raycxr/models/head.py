"""The head turns feature maps, and optionally age, sex and view, into one logit an output."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from raycxr.models.demographics import DEMOGRAPHIC_FIELDS
from raycxr.models.settings import ModelSettings, Pooling

# Training hides this share of the fields, so that the head has met missing values.
HIDDEN_FIELD_SHARE = 0.1
# Where a finding tends to lie is learned on a coarse grid. The gain lets it move by whole logits
# at rates that suit the weights.
PLACES_A_SIDE, PLACE_GAIN = 6, 20
GRID_SIDE = 3  # "grid" pooling averages over so many regions a side


def pool(maps: Tensor, pooling: Pooling) -> Tensor:
    """Reduce (images, channels, rows, columns) to (images, features) in full precision.

    For "log-sum-exp" the result is (images, cells, features), and the head pools the cells' scores.
    """
    if pooling == "log-sum-exp":
        return maps.permute(0, 2, 3, 1).flatten(1, 2).float()
    if pooling == "flatten":
        return maps.permute(0, 2, 3, 1).flatten(1).float()
    maps = maps.float()
    return torch.cat([_REDUCTIONS[name](maps) for name in pooling.split("+")], dim=1)


_REDUCTIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "average": lambda maps: maps.mean(dim=(2, 3)),
    "max": lambda maps: maps.amax(dim=(2, 3)),
    "grid": lambda maps: functional.adaptive_avg_pool2d(maps, GRID_SIDE).flatten(1),
}


class Head(nn.Module):
    feature_mean: Tensor
    feature_std: Tensor

    def __init__(self, settings: ModelSettings, features: int, outputs: int) -> None:
        super().__init__()
        self.uses_demographics = settings.demographics
        self.register_buffer("feature_mean", torch.zeros(features))
        self.register_buffer("feature_std", torch.ones(features))
        self.dropout = nn.Dropout(settings.dropout)
        width = features + DEMOGRAPHIC_FIELDS * settings.demographics
        layers: list[nn.Module] = []
        for _ in range(settings.dense_layers):
            layers += [nn.Linear(width, settings.dense_size), nn.ReLU(), self.dropout]
            width = settings.dense_size
        self.hidden = nn.Sequential(*layers)
        self.output = nn.Linear(width, outputs)
        grid = torch.zeros(outputs, PLACES_A_SIDE, PLACES_A_SIDE)
        self.places = nn.Parameter(grid) if settings.scores_cells else None

    def standardise_on(self, features: Tensor) -> None:
        """Give the features one scale. The floor keeps rarely active ones from blowing up."""
        features = features.flatten(end_dim=-2)
        spread = features.std(dim=0)
        self.feature_mean.copy_(features.mean(dim=0))
        self.feature_std.copy_(spread + 0.1 * spread.mean() + 1e-12)

    @torch.no_grad()
    def start_at(self, logits: Tensor) -> None:
        """Begin near these logits, so that the first steps are not spent on the prevalence."""
        self.output.weight.mul_(0.1)
        self.output.bias.copy_(logits)

    def forward(self, features: Tensor, demographics: Tensor) -> Tensor:
        return self.pooled(self.scores(features, demographics))

    def pooled(self, scores: Tensor) -> Tensor:
        if self.places is None:
            return scores
        return scores.logsumexp(dim=1) - math.log(scores.shape[1])

    def scores(self, features: Tensor, demographics: Tensor) -> Tensor:
        """Return the logits of each image, or of each of its cells."""
        inputs = self.dropout((features - self.feature_mean) / self.feature_std)
        if self.uses_demographics:
            if self.training:
                demographics = demographics * (torch.rand_like(demographics) > HIDDEN_FIELD_SHARE)
            if self.places is not None:
                demographics = demographics[:, None].expand(-1, inputs.shape[1], -1)
            inputs = torch.cat([inputs, demographics], dim=-1)
        scores = self.output(self.hidden(inputs))
        if self.places is None:
            return scores
        side = math.isqrt(scores.shape[1])
        places = functional.interpolate(self.places[None], side, mode="bilinear")
        return scores + PLACE_GAIN * places.flatten(2).mT
