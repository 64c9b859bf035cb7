"""A whole bundle in one process, without Ray."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import torch

from raycxr.inference.bundle import Bundle
from raycxr.inference.combining import Reading
from raycxr.inference.member import LoadedMember
from raycxr.inference.precision import is_converted
from raycxr.runtimes.precision import Precision


class Predictor:
    def __init__(self, bundle: Bundle, precision: Precision) -> None:
        ids, load = (
            [it.id for it in bundle.members],
            partial(LoadedMember, bundle, precision=precision),
        )
        # Only one thread at a time can trace a trunk.
        at_once = all(is_converted(bundle, it, precision) for it in bundle.members)
        with ThreadPoolExecutor(torch.get_num_threads()) as threads:
            loaded = threads.map(load, ids) if at_once else map(load, ids)
            self.members = dict(zip(ids, loaded, strict=True))

    def __call__(
        self, pixels: dict[int, np.ndarray], demographics: np.ndarray, explain: Sequence[int] = ()
    ) -> dict[str, Reading]:
        """Return each member's reading by its id, for `combine`, given a batch at each size."""
        return {
            member_id: member(pixels[member.size], demographics, explain)
            for member_id, member in self.members.items()
        }

    def embed(self, pixels: dict[int, np.ndarray]) -> np.ndarray:
        return np.hstack([member.embed(pixels[member.size]) for member in self.members.values()])
