"""How members become an ensemble."""

from typing import Annotated, Any, Literal

from pydantic import Field

from raycxr.runtimes.precision import Precision
from raycxr.settings import Settings

# "calibrated" is made to hold on new patients. "empirical" is the best cut on the validation images
# themselves, as papers choose it.
ThresholdRule = Literal["calibrated", "empirical"]
MemberName = Annotated[str, Field(pattern=r"^[a-z][a-z0-9]{0,19}$")]
MOST_MEMBERS = 16


class EnsembleSettings(Settings):
    # Further members by name: each has the keys that it sets otherwise, and may have a "size".
    members: dict[MemberName, dict[str, Any]] = Field(default={}, max_length=MOST_MEMBERS)
    runners_up: int = Field(default=0, ge=0, le=MOST_MEMBERS)  # trials, beside the best
    weighting: Literal["equal", "fitted"] = "equal"
    # The sensitivity that thresholds must reach. None: the highest Youden index.
    sensitivity: float | None = Field(default=None, gt=0, le=1)
    threshold: ThresholdRule = "calibrated"
    # A reduced one is used only if it passes the gate. "auto" tries one for large trunks.
    precision: Literal["auto", Precision] = "auto"
