"""A study's result objects, as files that join the patient's study."""

import io
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from pydicom import Dataset
from pydicom.charset import convert_encodings, default_encoding

from raycxr.pacs.capture import secondary_capture
from raycxr.pacs.intake import MANUFACTURER
from raycxr.pacs.report import structured_report
from raycxr.pacs.study import StudyResult
from raycxr.version import VERSION

_UTF_8 = "ISO_IR 192"
# A PACS matches on these, so they stay as they came, even where they break the standard.
_PATIENT_AND_STUDY = (
    "PatientName",
    "PatientID",
    "IssuerOfPatientID",
    "PatientBirthDate",
    "PatientSex",
    "PatientAge",
    "StudyDate",
    "StudyTime",
    "StudyID",
    "StudyDescription",
    "AccessionNumber",
    "IssuerOfAccessionNumberSequence",
    "ReferringPhysicianName",
)


def result_objects(study: StudyResult, which: str = "both") -> Iterator[Dataset]:
    """Yield the report, then a capture of each decoded image, or else one with text alone."""
    general: dict[str, Any] = {
        "manufacturer": MANUFACTURER,
        "manufacturer_model_name": f"raycxr model {study.model.model}",
        "software_versions": VERSION,
        "series_description": f"raycxr (research, unverified): {study.verdict}",
        "content_qualification": "RESEARCH",
    }
    if which != "capture":
        yield _joined(structured_report(study, **general), study)
    if which != "report":
        shown = [it for it in study.images if it.outcome.answer] or study.images[:1]
        for number, image in enumerate(shown, start=1):
            yield _joined(secondary_capture(study, image, number, **general), study)


def encoded(result: Dataset) -> bytes:
    file = io.BytesIO()
    result.save_as(file, enforce_file_format=True)
    return file.getvalue()


def _joined(result: Dataset, study: StudyResult) -> Dataset:
    source = study.images[0].header
    own_set = source.get("SpecificCharacterSet")
    names = "".join(study.model.thresholds) if result.Modality == "SR" else ""
    if not _can_write(names, own_set):
        result.SpecificCharacterSet = _UTF_8
    elif own_set:
        result.SpecificCharacterSet = own_set
    for keyword in _PATIENT_AND_STUDY:
        with suppress(Exception):  # it is absent, or too damaged to be read
            result[keyword] = source[keyword]
    return result


def _can_write(text: str, character_set: Any) -> bool:
    """Whether the names of the findings fit into the patient's character set."""
    encodings = [it for it in convert_encodings(character_set) if it != default_encoding]
    return all(
        letter.isascii() or any(letter.encode(it, "ignore") for it in encodings) for letter in text
    )
