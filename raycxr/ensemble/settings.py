"""How members become an ensemble."""

from pydantic import Field

from raycxr.settings import Settings


class EnsembleSettings(Settings):
    # Thresholds reach this sensitivity on validation. None: the best sensitivity + specificity.
    sensitivity: float | None = Field(None, gt=0, le=1)
