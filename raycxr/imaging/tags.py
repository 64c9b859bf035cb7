"""What is known of the patient and the view, and the ways in which people write it."""

import re
import unicodedata
from dataclasses import dataclass, field, replace
from typing import Literal

Sex = Literal["F", "M"]
View = Literal["AP", "PA"]

MAX_AGE = 120.0
_AGE = re.compile(r"(\d{1,4}(?:[.,]\d+)?(?:e[+-]\d\d?)?)\s*\+?\s*([a-z/]*)\.?")
_UNITS_IN_A_YEAR = {
    **dict.fromkeys(("", "y", "yr", "yrs", "yo", "y/o", "year", "years"), 1.0),
    **dict.fromkeys(("m", "mo", "month", "months"), 12.0),
    **dict.fromkeys(("w", "wk", "week", "weeks"), 365.25 / 7),
    **dict.fromkeys(("d", "day", "days"), 365.25),
}
_SEXES: dict[str, Sex] = {
    "f": "F",
    "female": "F",
    "w": "F",
    "woman": "F",
    "m": "M",
    "male": "M",
    "man": "M",
}
_LATERAL_WORDS = {"l", "ll", "rl", "lat", "lateral", "llat", "rlat"}
_OBLIQUE_WORDS = {"rlo", "llo", "rao", "lao", "rpo", "lpo", "obl", "oblique"}
_DECUBITUS_WORDS = {"rld", "lld", "decub", "decubitus"}


@dataclass(frozen=True)
class Tags:
    """What a DICOM file says about itself. The ids are PHI, so `repr` leaves them out."""

    patient: str | None = field(default=None, repr=False)
    age: float | None = None
    sex: Sex | None = None
    view: View | None = None
    study: str | None = field(default=None, repr=False)  # StudyInstanceUID
    accession: str | None = field(default=None, repr=False)  # AccessionNumber

    def without_ids(self) -> Tags:
        return replace(self, patient=None, study=None, accession=None)


def parse_age(text: str) -> float | None:
    """Return the years in `58`, `058Y` or `005M`, or None for what is no possible age."""
    match = _AGE.fullmatch(text.strip().casefold())
    if not match or match[2] not in _UNITS_IN_A_YEAR:
        return None
    years = float(match[1].replace(",", ".")) / _UNITS_IN_A_YEAR[match[2]]
    return years if years <= MAX_AGE else None


def parse_sex(text: str) -> Sex | None:
    return _SEXES.get(text.strip().casefold())


def parse_view(text: str) -> View | None:
    """Return the projection in `PA`, `AP supine` or `postero-anterior`, or None."""
    words = _words(text)
    letters = "".join(words)
    is_ap = "ap" in (*words, letters) or "anteroposterior" in letters
    is_pa = "pa" in (*words, letters) or "posteroanterior" in letters
    if is_ap == is_pa:
        return None
    return "AP" if is_ap else "PA"


def is_lateral(text: str) -> bool:
    """Whether a view is from the side. `PA and lateral` names a study, not an image, so is not."""
    return not _LATERAL_WORDS.isdisjoint(_words(text)) and parse_view(text) is None


def is_oblique_or_decubitus(text: str) -> bool:
    return not (_OBLIQUE_WORDS | _DECUBITUS_WORDS).isdisjoint(_words(text))


def _words(text: str) -> list[str]:
    return re.findall(r"[a-z]+", unicodedata.normalize("NFKC", text).casefold())
