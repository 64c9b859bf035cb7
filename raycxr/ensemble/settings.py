"""How members become an ensemble."""

from typing import Literal

from pydantic import Field

from raycxr.settings import Settings


class EnsembleSettings(Settings):
    # Thresholds reach this sensitivity on validation. None: the best sensitivity + specificity.
    sensitivity: float | None = Field(default=None, gt=0, le=1)
    # int8 is used only if it passes the gate. "auto" tries it for large trunks and no GPU.
    precision: Literal["auto", "int8", "float32"] = "auto"
