"""A bundle as an object, for notebooks and programs of one's own."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import pandas as pd

from raycxr.errors import InputError
from raycxr.imaging.decode import ImageError
from raycxr.inference.bundle import Bundle
from raycxr.inference.choices import precision_asked, stated_tags
from raycxr.inference.ensemble_module import Ensemble
from raycxr.inference.inputs import (
    Decoded,
    Images,
    ImagesInput,
    decoded_pieces,
    gather_images,
    stacked,
)
from raycxr.inference.precision import usable_precision
from raycxr.inference.predictor import Predictor
from raycxr.serving.answering import describe
from raycxr.storage import PathInput
from raycxr.workflows.prediction_table import PredictionJob


def load(bundle: PathInput, *, precision: str | None = None, trust_code: bool = False) -> Model:
    """Open a bundle, a finished run or `hf://OWNER/NAME`. This starts no Ray."""
    return Model(Bundle.open(bundle).ready_to_run(trust_code), precision)


class Model:
    """Its methods take an image or a list of them: paths, folders, a file's bytes, or arrays."""

    def __init__(self, bundle: Bundle, precision: str | None) -> None:
        self._bundle = bundle
        self.precision = precision_asked(bundle, precision) or usable_precision(bundle)
        self._described = describe(bundle, self.precision)
        self.id, self.sizes, self.findings = bundle.id, bundle.sizes, bundle.manifest.outputs
        self.thresholds = self._described.thresholds

    def __repr__(self) -> str:
        return f"Model({self.id}, {self._described.architecture}, findings={self.findings})"

    @cached_property
    def _predictor(self) -> Predictor:
        return Predictor(self._bundle, self.precision)

    def predict(
        self,
        images: ImagesInput,
        *,
        age: float | str | None = None,
        sex: str | None = None,
        view: str | None = None,
    ) -> pd.DataFrame:
        """Return the table of `raycxr.predict`, with a row for each image."""
        job = PredictionJob(self._bundle, self._described, stated_tags(age, sex, view))
        found = gather_images(images)
        return job.table(list(job.rows(self._predictor, found)), found)

    def embed(self, images: ImagesInput) -> np.ndarray:
        """Return (images, features): each member's pooled trunk features, side by side."""
        rows = []
        for image, embedding in self.embeddings(gather_images(images)):
            if isinstance(embedding, ImageError):
                raise InputError(f"{image}: {embedding.reason}")
            rows.append(embedding)
        return np.stack(rows)

    def embeddings(self, images: Images) -> Iterator[tuple[str, np.ndarray | ImageError]]:
        for piece, decoded in decoded_pieces(images, self._bundle):
            sound = [it for it in decoded if isinstance(it, Decoded)]
            rows = iter(self._predictor.embed(stacked(sound)) if sound else ())
            for (image, _), it in zip(piece, decoded, strict=True):
                yield image, it if isinstance(it, ImageError) else next(rows)

    def to_torch(self) -> Ensemble:
        """Return a new `nn.Module` in full precision, on the CPU, in evaluation mode."""
        return Ensemble(self._bundle)
