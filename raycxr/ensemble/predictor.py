"""A whole bundle in one process, without Ray."""

from collections.abc import Sequence

import numpy as np

from raycxr.ensemble.bundle import Bundle, Precision
from raycxr.ensemble.combining import Reading
from raycxr.ensemble.member import LoadedMember


class Predictor:
    def __init__(self, bundle: Bundle, precision: Precision) -> None:
        self.members = {size: LoadedMember(bundle, size, precision) for size in bundle.sizes}

    def __call__(
        self, pixels: dict[int, np.ndarray], demographics: np.ndarray, explain: Sequence[int] = ()
    ) -> dict[int, Reading]:
        """Return each member's reading, for `combine`, given a batch at each size."""
        return {
            size: member(pixels[size], demographics, explain)
            for size, member in self.members.items()
        }
