"""What a member's network looks like."""

import re
from typing import Any, Literal, Self

from pydantic import Field, NonNegativeInt, PrivateAttr, model_validator

from raycxr.errors import InputError
from raycxr.models.own_code import NAME_PATTERN, PREFIX, OwnFunction
from raycxr.settings import Settings

PLAIN_CNN = "cnn"
Pooling = Literal["average", "max", "average+max", "max+grid", "flatten", "log-sum-exp"]


class ModelSettings(Settings):
    architecture: str = "resnet50.tv_in1k"
    weights: str = "pretrained"  # or "random", or the path of a file or folder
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
    # A hub model's config and normalisation. A bundle holds it, and no recipe does.
    definition: dict[str, Any] = Field(default={}, exclude_if=lambda it: not it)
    _builder: OwnFunction | None = PrivateAttr(default=None)

    @model_validator(mode="after")
    def _fits_the_architecture(self) -> Self:
        if self.pooling == "flatten" and not self.is_plain:
            raise ValueError("pooling 'flatten' is for the architecture 'cnn' only")
        if self.dropped_stages and self.is_plain:
            raise ValueError("dropped_stages is for backbones; lower conv_layers instead")
        if self.is_own_code and not re.fullmatch(NAME_PATTERN, self.architecture):
            raise ValueError("name your own function as python:MODULE:FUNCTION")
        return self

    @property
    def prefix(self) -> str:
        """Where the architecture comes from, such as "hf". timm's own names have none."""
        return self.architecture.partition(":")[0] if ":" in self.architecture else ""

    @property
    def name(self) -> str:
        return self.architecture.removeprefix(f"{self.prefix}:")

    @property
    def is_own_code(self) -> bool:
        return self.architecture.startswith(PREFIX)

    def with_own_code(self) -> Self:
        """Import the function that the architecture names, if any. Nothing else ever does."""
        trusted = self.model_copy()
        trusted._builder = OwnFunction.imported(self.architecture) if self.is_own_code else None
        return trusted

    @property
    def builder(self) -> OwnFunction:
        if self._builder is None:
            raise untrusted_code(self.architecture)
        return self._builder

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


def untrusted_code(name: str) -> InputError:
    return InputError(
        f"The bundle names the code {name}, which raycxr would have to run; if you trust that "
        "code, add --trust-code (in Python, trust_code=True)."
    )
