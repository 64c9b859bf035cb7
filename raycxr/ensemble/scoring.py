"""A bundle's members over rows of a store, with Ray Data."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import numpy as np
import pandas as pd
import torch

from raycxr.data.columns import PATIENT
from raycxr.data.feeds import cut
from raycxr.data.parallel import map_on_workers
from raycxr.data.store import Store
from raycxr.ensemble import abstention
from raycxr.ensemble.abstention import Check
from raycxr.ensemble.bundle import Bundle, Fit, Precision
from raycxr.ensemble.combining import Combined, combine, heat_map
from raycxr.ensemble.heat_maps import peak
from raycxr.ensemble.member import describe
from raycxr.ensemble.predictor import Predictor
from raycxr.models.demographics import demographics_of
from raycxr.resources import Capacity, ResourceSettings

PIECE_ROWS = 32
_AS_IT_IS = "as it is"
Members = dict[int, np.ndarray]
Result = TypeVar("Result")


@dataclass(frozen=True)
class Piece:
    start: int  # among all the rows
    pixels: dict[int, np.ndarray]
    demographics: np.ndarray


@dataclass(frozen=True)
class Scoring:
    """A bundle in one precision, over some rows of a store's index."""

    bundle: Bundle
    precision: Precision
    store: Store
    rows: pd.DataFrame
    capacity: Capacity
    resources: ResourceSettings

    def to_fit(self) -> tuple[Members, Check | None]:
        """Return each member's uncalibrated probabilities, and an abstention check."""
        return gather_for_fit(self._map(read_for_fit, "Validation"), self.rows[PATIENT].to_numpy())

    def to_test(self, explain: Sequence[int] = ()) -> tuple[Combined, np.ndarray]:
        """Return the answers, and the heat maps' peaks as (images, explained outputs, x and y)."""
        fit = self.bundle.manifest.fits[self.precision]
        parts, peaks = zip(*self._map(partial(_read_for_test, fit, explain), "Test"), strict=True)
        combined = Combined(
            ensemble=np.concatenate([it.ensemble for it in parts]),
            members=_joined([it.members for it in parts]),
            abstained=[reason for it in parts for reason in it.abstained],
        )
        return combined, np.concatenate(peaks)

    def _map(self, read: Callable[[Predictor, Piece], Result], title: str) -> list[Result]:
        bundle, precision = self.bundle, self.precision
        readers = [self.store.pixels(it, bundle.manifest.pca_components) for it in bundle.sizes]
        rows, demographics = self.rows.index.to_numpy(), demographics_of(self.rows)
        work = cut(np.arange(len(rows)), PIECE_ROWS)
        placement = self.capacity.place_scoring(self.resources, len(work))

        def make() -> Callable[[np.ndarray], Result]:
            torch.set_num_threads(placement.threads)
            predictor = Predictor(bundle, precision)

            def on(positions: np.ndarray) -> Result:
                pixels = {reader.size: reader.read(rows[positions]) for reader in readers}
                return read(predictor, Piece(positions[0], pixels, demographics[positions]))

            return on

        return map_on_workers(make, work, f"{title} images", placement)


def read_for_fit(predictor: Predictor, piece: Piece) -> tuple[Members, dict[str, np.ndarray]]:
    """Score a piece. For the first ones, also describe the images, and altered copies."""
    probabilities, descriptions = {}, {}
    for size, member in predictor.members.items():
        pixels = piece.pixels[size]
        maps = member.trunk(pixels)
        probabilities[size] = member.read_maps(maps, piece.demographics).probabilities
        if size != min(predictor.members):
            continue
        if piece.start < abstention.MOST_IMAGES:  # a store's rows are in random order
            descriptions[_AS_IT_IS] = describe(maps)
        if piece.start < abstention.ALTERED_IMAGES:
            for name, alter in abstention.ALTERATIONS.items():
                descriptions[name] = describe(member.trunk(np.ascontiguousarray(alter(pixels))))
    return probabilities, descriptions


def gather_for_fit(
    pieces: list[tuple[Members, dict[str, np.ndarray]]], patients: np.ndarray
) -> tuple[Members, Check | None]:
    members, described = _joined([it[0] for it in pieces]), _joined([it[1] for it in pieces])
    sound = described.pop(_AS_IT_IS)
    return members, abstention.fit_check(min(members), sound, patients[: len(sound)], described)


def _read_for_test(
    fit: Fit, explain: Sequence[int], predictor: Predictor, piece: Piece
) -> tuple[Combined, np.ndarray]:
    readings, count = predictor(piece.pixels, piece.demographics, explain), len(piece.demographics)
    peaks = [peak(heat_map(readings, image, it)) for image in range(count) for it in explain]
    return combine(readings, fit), np.reshape(peaks, (count, len(explain), 2))


def _joined(parts: list[dict[Result, np.ndarray]]) -> dict[Result, np.ndarray]:
    return {key: np.concatenate([it[key] for it in parts if key in it]) for key in parts[0]}
