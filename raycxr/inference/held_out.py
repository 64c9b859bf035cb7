"""With folds the members have seen every patient, so their folds' scores stand in for them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from raycxr.runtimes.precision import Precision
from raycxr.training.folds import on_scale_of

_FLOOR = 1e-12


@dataclass(frozen=True)
class HeldOut:
    logits: np.ndarray  # of one member, (images, outputs)
    precision: Precision  # of the trunk that they came from


def held_out_in(
    precision: Precision,
    members: Mapping[str, HeldOut],
    scores: Callable[[Precision], Mapping[str, np.ndarray]],
) -> dict[str, np.ndarray]:
    """Return the held-out probabilities as a precision would give them, since each shifts them.

    `scores` gives the members' probabilities for the same few images in any precision.
    """

    def moved(name: str, own: HeldOut) -> np.ndarray:
        wanted, given = (
            logit(np.clip(scores(it)[name], _FLOOR, 1 - _FLOOR, dtype=np.float64))
            for it in (precision, own.precision)
        )
        return on_scale_of(wanted, given, own.logits)

    return {name: expit(moved(name, own)) for name, own in members.items()}
