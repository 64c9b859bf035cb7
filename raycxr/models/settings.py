"""What a member's network looks like."""

from typing import Literal, Self

from pydantic import Field, NonNegativeInt, model_validator

from raycxr.settings import Settings

PLAIN_CNN = "cnn"
Pooling = Literal["average", "max", "average+max", "flatten", "log-sum-exp"]


class ModelSettings(Settings):
    architecture: str = "resnet50.tv_in1k"
    weights: str = "pretrained"  # or "random", or the path of a file
    finetune_stages: NonNegativeInt | Literal["all"] = "all"
    dropped_stages: int = Field(default=0, ge=0, le=8)
    feature_stages: int = Field(default=1, ge=1, le=4)
    mirror: bool = False
    conv_layers: int = Field(default=3, ge=1, le=9)
    filters: int = Field(default=32, ge=1, le=1024)
    pooling: Pooling = "average"
    dense_layers: int = Field(default=0, ge=0, le=8)
    dense_size: int = Field(default=128, ge=1, le=8192)
    dropout: float = Field(default=0.0, ge=0, lt=1)
    demographics: bool = False
    standardise: bool = False

    @model_validator(mode="after")
    def _fits_the_architecture(self) -> Self:
        if self.pooling == "flatten" and not self.is_plain:
            raise ValueError("pooling 'flatten' is for the architecture 'cnn' only")
        if self.dropped_stages and self.is_plain:
            raise ValueError("dropped_stages is for backbones; lower conv_layers instead")
        return self

    @property
    def trunk_reading(self) -> list[int]:
        """What, beside its weights, decides the maps that a backbone gives."""
        return [self.dropped_stages, self.feature_stages, self.mirror]

    @property
    def is_plain(self) -> bool:
        return self.architecture == PLAIN_CNN

    @property
    def scores_cells(self) -> bool:
        """The head scores each cell of the feature maps, and pools the scores afterwards."""
        return self.pooling == "log-sum-exp"

    @property
    def is_pretrained(self) -> bool:
        return not self.is_plain and self.weights != "random"

    @property
    def is_frozen(self) -> bool:
        """The plain CNN has nothing to keep, so it is always trained whole."""
        return not self.is_plain and self.finetune_stages == 0
