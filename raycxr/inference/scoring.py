"""A bundle's members over rows of a store, with Ray Data."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch

from raycxr.cluster.parallel import map_on_workers
from raycxr.cluster.resources import Capacity, ResourceSettings
from raycxr.data.feeds import cut
from raycxr.data.node_copies import nearest_reader
from raycxr.data.store import Store
from raycxr.inference.bundle import Bundle, Fit
from raycxr.inference.combining import Combined, combine, heat_map
from raycxr.inference.frontal_network import FrontalNetwork, shipped_weights
from raycxr.inference.heat_maps import peak
from raycxr.inference.out_of_distribution import (
    MOST_IMAGES,
    FrontalCheck,
    Impression,
    fit_frontal_check,
)
from raycxr.inference.predictor import Predictor
from raycxr.models.demographics import demographics_of
from raycxr.runtimes.precision import Precision

PIECE_ROWS = 32
Members = dict[str, np.ndarray]


class Scores(NamedTuple):
    """What the validation images give."""

    members: Members  # uncalibrated probabilities
    check: FrontalCheck


@dataclass(frozen=True)
class Piece:
    start: int  # among all the rows
    pixels: dict[int, np.ndarray]
    demographics: np.ndarray
    shorter_sides: Sequence[float] = ()  # before resizing, where the store knows them


@dataclass(frozen=True)
class Scoring:
    """A bundle in one precision, over some rows of a store's index."""

    bundle: Bundle
    precision: Precision
    store: Store
    rows: pd.DataFrame
    capacity: Capacity
    resources: ResourceSettings

    def to_fit(self) -> Scores:
        pieces = self._map(read_for_fit, "Validation")
        return gather_for_fit(pieces, self._shorter_sides(), self.bundle.sizes[0])

    def to_test(self, explain: Sequence[int] = ()) -> tuple[Combined, np.ndarray]:
        """Return the answers, and the heat maps' peaks as (images, explained outputs, x and y)."""
        fit = self.bundle.manifest.fits[self.precision]
        parts, peaks = zip(*self._map(partial(_read_for_test, fit, explain), "Test"), strict=True)
        combined = Combined(
            ensemble=np.concatenate([it.ensemble for it in parts]),
            members=_joined([it.members for it in parts]),
            abstained=[reason for it in parts for reason in it.abstained],
            uncalibrated=_joined([it.uncalibrated for it in parts]),
        )
        return combined, np.concatenate(peaks)

    def _shorter_sides(self) -> np.ndarray | None:
        sides = self.store.original_sides()
        return None if sides is None else sides[self.rows.index]

    def _map[Result](self, read: Callable[[Predictor, Piece], Result], title: str) -> list[Result]:
        bundle, precision = self.bundle, self.precision
        components, sides = bundle.manifest.pca_components, self._shorter_sides()
        readers = {it: nearest_reader(self.store.pixels(it, components)) for it in bundle.sizes}
        rows, demographics = self.rows.index.to_numpy(), demographics_of(self.rows)
        work = cut(np.arange(len(rows)), PIECE_ROWS)
        placement = self.capacity.place_scoring(self.resources, len(work))

        def make() -> Callable[[np.ndarray], Result]:
            torch.set_num_threads(placement.threads)
            predictor = Predictor(bundle, precision)

            def on(positions: np.ndarray) -> Result:
                pixels = {size: reader(rows[positions]) for size, reader in readers.items()}
                own_sides = [] if sides is None else sides[positions].tolist()
                piece = Piece(positions[0], pixels, demographics[positions], own_sides)
                return read(predictor, piece)

            return on

        return map_on_workers(make, work, f"{title} images", placement)


def read_for_fit(predictor: Predictor, piece: Piece) -> tuple[Members, Impression | None]:
    """Return a piece's probabilities, and for the first pieces how the images look."""
    readings = predictor(piece.pixels, piece.demographics)
    probabilities = {member_id: it.probabilities for member_id, it in readings.items()}
    if piece.start >= MOST_IMAGES:  # a store's rows are in random order
        return probabilities, None
    return probabilities, _shipped_network().look_at(piece.pixels[min(piece.pixels)])


def gather_for_fit(
    pieces: list[tuple[Members, Impression | None]],
    shorter_sides: np.ndarray | None,
    input_size: int,
) -> Scores:
    members, seen = _joined([it[0] for it in pieces]), [it[1] for it in pieces if it[1]]
    return Scores(members, fit_frontal_check(shipped_weights(), seen, shorter_sides, input_size))


@cache
def _shipped_network() -> FrontalNetwork:
    return FrontalNetwork.of(shipped_weights())


def _read_for_test(
    fit: Fit, explain: Sequence[int], predictor: Predictor, piece: Piece
) -> tuple[Combined, np.ndarray]:
    readings, count = predictor(piece.pixels, piece.demographics, explain), len(piece.demographics)
    peaks = [peak(heat_map(readings, image, it)) for image in range(count) for it in explain]
    return combine(readings, fit, piece.shorter_sides), np.reshape(peaks, (count, len(explain), 2))


def _joined(parts: list[Members]) -> Members:
    return {key: np.concatenate([it[key] for it in parts]) for key in parts[0]}
