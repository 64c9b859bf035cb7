"""The base of every part's settings."""

from pydantic import BaseModel, ConfigDict


class Settings(BaseModel):
    """Immutable, validated, and closed to unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)
