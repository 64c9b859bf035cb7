"""What a member's network looks like."""

from typing import Literal, Self

from pydantic import Field, NonNegativeInt, model_validator

from raycxr.settings import Settings

PLAIN_CNN = "cnn"
Pooling = Literal["average", "max", "average+max", "flatten"]


class ModelSettings(Settings):
    architecture: str = "resnet50.tv_in1k"
    weights: str = "pretrained"  # or "random", or the path of a file
    finetune_stages: NonNegativeInt | Literal["all"] = "all"
    feature_stages: int = Field(default=1, ge=1, le=4)
    conv_layers: int = Field(default=3, ge=1, le=9)
    filters: int = Field(default=32, ge=1, le=1024)
    pooling: Pooling = "average"
    dense_layers: int = Field(default=0, ge=0, le=8)
    dense_size: int = Field(default=128, ge=1, le=8192)
    dropout: float = Field(default=0.0, ge=0, lt=1)
    demographics: bool = False

    @model_validator(mode="after")
    def _only_the_plain_cnn_flattens(self) -> Self:
        if self.pooling == "flatten" and not self.is_plain:
            raise ValueError("pooling 'flatten' is for the architecture 'cnn' only")
        return self

    @property
    def is_plain(self) -> bool:
        return self.architecture == PLAIN_CNN

    @property
    def is_pretrained(self) -> bool:
        return not self.is_plain and self.weights != "random"

    @property
    def is_frozen(self) -> bool:
        """The plain CNN has nothing to keep, so it is always trained whole."""
        return not self.is_plain and self.finetune_stages == 0
