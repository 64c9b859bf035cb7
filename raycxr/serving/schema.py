"""What the service answers, as its OpenAPI schema describes it."""

from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel, Field

from raycxr.inference.answers import Finding
from raycxr.inference.bundle import Validated
from raycxr.runtimes.precision import Precision


class Point(BaseModel):
    x: int
    y: int


class HeatMap(BaseModel):
    layer: str = Field(description="A translucent PNG, as a data URL, to stretch over the image.")
    peak: Point = Field(description="The hottest point, in the pixels of the uploaded image.")


class Answer(BaseModel):
    model: str = Field(description="The id of the bundle that gave all of this answer.")
    precision: Precision
    abstained: str | None = Field(description="Why there is no yes or no for this image.")
    findings: dict[str, Finding]
    heat_maps: dict[str, HeatMap] = Field(description="Those asked for; none on abstaining.")
    picture: str | None = Field(description="If asked for, the decoded image as a data URL.")
    novelty: float | None = Field(default=None, exclude=True)  # for drift monitoring alone


class Model(BaseModel):
    model: str
    precision: Precision = Field(description="That in which the trunks run here.")
    architecture: str
    sizes: list[int]
    thresholds: dict[str, float | None] = Field(description="For each finding, in this precision.")
    uses_demographics: bool = Field(description="Whether age, sex and view change an answer.")
    abstains: bool = Field(description="False where validation was too small to fit the check.")
    validated: Validated
    is_synthetic: bool = Field(description="Whether it was validated on generated images.")
    validation_auc: float | None = Field(description="The mean over the findings.")
    weights_licence: str | None
    pointing: dict[str, str] = Field(description="How often each finding's heat map was right.")
    drift: list[str] = Field(
        default=[], description="How the latest answers are unlike validation's."
    )


@dataclass(frozen=True)
class Outcome:
    """What came of one image of a study: an answer, or the reason that there is none."""

    model: Model
    answer: Answer | None = None
    error: str | None = None  # the kind of `ImageError`
    reason: str | None = None


class Health(BaseModel):
    status: Literal["ready"] = "ready"
    model: str


class Problem(BaseModel):
    error: str = Field(description="A short, stable name for the cause.")
    detail: str = Field(description="The cause and the mend, in a sentence.")
    request_id: str | None


class RefusalError(Exception):
    """Becomes a `Problem`. Its words hold nothing that the client sent."""

    def __init__(self, status: int, error: str, detail: str) -> None:
        super().__init__(status, error, detail)
        self.status, self.error, self.detail = status, error, detail


def problems(*statuses: int) -> dict[int | str, dict[str, object]]:
    meanings = {
        400: "The request is malformed, or holds no file.",
        401: "The API key is missing or wrong.",
        408: "The upload took too long.",
        413: "The upload, or the image in it, is too large.",
        415: "The file is no single PNG, JPEG, TIFF or DICOM image.",
        422: "The image is damaged, blank or tagged as no frontal chest, or a field is wrong.",
        503: "The service is busy, starting or stopping, or a member is away. See `Retry-After`.",
    }
    return {status: {"model": Problem, "description": meanings[status]} for status in statuses}
