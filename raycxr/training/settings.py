"""How a member is trained."""

import re
from typing import Literal, Self

from pydantic import Field, field_validator

from raycxr.models.own_code import NAME_PATTERN
from raycxr.settings import Settings

CROSS_ENTROPY = "bce"


class AugmentationSettings(Settings):
    """Each number is the largest change, either way."""

    flip: bool = False
    rescale: float = Field(default=0.0, ge=0, le=0.5)
    crop: float = Field(default=0.0, ge=0, le=0.5)
    rotation: float = Field(default=0.0, ge=0, le=45)
    intensity: float = Field(default=0.0, ge=0, le=1)
    contrast: float = Field(default=0.0, ge=0, le=1)

    @property
    def moves_pixels(self) -> bool:
        return bool(self.flip or self.rescale or self.crop or self.rotation)

    @property
    def is_on(self) -> bool:
        return bool(self.moves_pixels or self.intensity or self.contrast)


class TrainingSettings(Settings):
    epochs: int = Field(default=10, ge=1, le=10_000)
    head_epochs: int = Field(default=0, ge=0, le=10_000)
    growing_epochs: int = Field(default=0, ge=0, le=10_000)
    patience: int = Field(default=3, ge=1)
    monitor: Literal["auc", "loss"] = "auc"
    batch_size: int = Field(default=32, ge=2, le=65_536)
    optimizer: Literal["adam", "adamw", "rmsprop"] = "adamw"
    learning_rate: float = Field(default=1e-3, gt=0)
    head_rate_scale: float = Field(default=1.0, gt=0)
    weight_decay: float = Field(default=0.0, ge=0)
    schedule: Literal["constant", "cosine"] = "constant"
    rate_decay: float = Field(default=0.0, ge=0)
    loss: str = CROSS_ENTROPY
    class_weight_scale: float = Field(default=0.0, ge=0, le=2)
    box_weight: float = Field(default=0.0, ge=0)
    augmentation: AugmentationSettings = AugmentationSettings()
    mixup: float = Field(default=0.0, ge=0)
    oversample: float = Field(default=0.0, ge=0, le=0.5)
    average_weights: float = Field(default=0.0, ge=0)
    keep_folds: bool = False
    freeze_batchnorm: bool = False
    precision: Literal["auto", "float32"] = "auto"
    compile: Literal["auto"] | bool = "auto"
    seed: int = Field(default=0, ge=0)

    @field_validator("loss")
    @classmethod
    def _is_a_loss(cls, loss: str) -> str:
        if loss != CROSS_ENTROPY and not re.fullmatch(NAME_PATTERN, loss):
            raise ValueError(f"it must be {CROSS_ENTROPY} or python:MODULE:FUNCTION")
        return loss

    def when_grown(self) -> Self:
        """Return the settings for a member that goes on from a smaller one."""
        return self.model_copy(update={"epochs": self.growing_epochs, "head_epochs": 0})
