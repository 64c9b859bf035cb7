"""The predictions file: `image`, a column of probabilities for each finding, then any others."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from raycxr.errors import InputError
from raycxr.sources.columns import ACCESSION, IMAGE, STUDY
from raycxr.sources.headers import JOINS, STUDY_HEADERS, usual_column
from raycxr.sources.labels_alone import ID_COLUMNS
from raycxr.sources.reading import Reading, all_at_once
from raycxr.sources.settings import SourceSettings
from raycxr.sources.tables import plain, read_table
from raycxr.sources.vocabulary import finding_key
from raycxr.storage import Location

MEMBER_MARK = "@"  # Pneumothorax@256 is one member's probability
# What a spreadsheet would run as a formula or turn into a number, behind any marks of its own.
_NOT_TEXT = re.compile(r"'*(?:\s*[=+\-@]|[\t\r]|\d+\.?\d*(?:[eE][+-]?\d+)?$)")
_IMAGE_HEADERS = ("image", "imageindex", "imageid", "path", "file", "filename")
_IDS_AS_NAMES = (ID_COLUMNS["SOPInstanceUID"], ACCESSION, STUDY)
_WORD = r"(?:y[ _]?)?(?:p|prob(?:a|s|ability)?|pred(?:s|icted|iction)?|score|conf(?:idence)?)"
_AFFIX = re.compile(rf"^(?:{_WORD}[\W_]+)+|(?:[\W_]+{_WORD})+\W*$", re.IGNORECASE)
_NO_NUMBER = ("", "na", "n/a", "#n/a", "nan", "null", "none", "-")


def predictions_csv(frame: pd.DataFrame) -> str:
    return spreadsheet_csv(frame[[IMAGE, *frame.columns.drop(IMAGE)]])


def spreadsheet_csv(frame: pd.DataFrame) -> str:
    """Return CSV whose text stays text in a spreadsheet, by a leading ' where it must."""
    safe = frame.copy()
    for name in safe.select_dtypes(exclude=["number", "bool"]):
        safe[name] = safe[name].map(_escape)
    return str(safe.rename(columns=_escape).to_csv(index=False, lineterminator="\n"))


def _escape(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and _NOT_TEXT.match(cell) else cell


def _unescape(cell: str) -> str:
    return cell.removeprefix("'") if _NOT_TEXT.match(cell) else cell


@dataclass(frozen=True)
class PredictionsFile:
    """Its cells stay text until the labels have said which columns are findings."""

    name: str
    images: pd.Series  # by row number, as are the ids and the cells
    ids: pd.DataFrame  # any accession numbers and UIDs, by which a label table may go
    cells: pd.DataFrame
    reading: Reading

    @classmethod
    def read(cls, file: Location, settings: SourceSettings | None = None) -> PredictionsFile:
        reading = Reading(settings or SourceSettings())
        table = read_table(file, reading.settings.sheet).rename(columns=_unescape)
        usual = {column: JOINS[tag] for tag, column in ID_COLUMNS.items()} | {STUDY: STUDY_HEADERS}
        id_headers = {name: it for name in usual if (it := usual_column(table, usual[name]))}
        chosen = plain(reading.settings.image_column or IMAGE)
        header = usual_column(table, [IMAGE, chosen, *_IMAGE_HEADERS, *JOINS["path"]])
        header = header or next(filter(None, map(id_headers.get, _IDS_AS_NAMES)), None)
        if not header:
            raise InputError(
                f"{file.name} has no column 'image'; give that name to its column of image ids."
            )
        images = table[header].map(_unescape)
        if (nameless := images == "").any():
            raise InputError(
                f"Row {nameless.idxmax()} of {file.name} names no image; fill it in or remove "
                "the row."
            )
        ids = {name: table[it].map(_unescape) for name, it in id_headers.items()}
        cells = table.drop(columns=[header, *id_headers.values()])
        return cls(file.name, images, pd.DataFrame(ids, index=table.index), cells, reading)

    def headers_for(self, outputs: Sequence[str]) -> dict[str, str]:
        """Find the column of each output that has one, such as `Mass` or `prob_Mass`."""
        by_key = {finding_key(name): name for name in outputs}
        found: dict[str, list[str]] = {}
        for header in self.cells:
            name = next(filter(None, map(by_key.get, self._keys(header))), None)
            if name and not self.reading.is_ignored(header):
                found.setdefault(name, []).append(header)
        return {name: self._best(name, headers) for name, headers in found.items()}

    def member_headers(self, outputs: Sequence[str]) -> dict[str, dict[str, str]]:
        """Find the members that have a column for every output."""
        by_key = {finding_key(name): name for name in outputs}
        found: dict[str, dict[str, str]] = {}
        for header in self.cells:
            finding, _, member = header.rpartition(MEMBER_MARK)
            if name := by_key.get(self._keys(finding)[0]):
                found.setdefault(member, {})[name] = header
        return {
            member: headers for member, headers in found.items() if len(headers) == len(outputs)
        }

    def unused_probabilities(self, outputs: Sequence[str]) -> list[str]:
        """Name the columns that look like probabilities of something else, or are misspelled."""
        keys = set(map(finding_key, outputs))
        others = [
            it for it in self.cells if keys.isdisjoint(self._keys(it.partition(MEMBER_MARK)[0]))
        ]
        return [header for header in others if _are_probabilities(self.cells[header])]

    def check_are_not_labels(self, headers: dict[str, str], labels: pd.DataFrame) -> None:
        """Refuse a column that only repeats the `labels`, which are given by image."""
        for name, header in headers.items():
            truth = self.images.map(labels[name]).dropna()
            repeats = (
                truth.nunique() > 1 and (_numbers(self.cells[header])[truth.index] == truth).all()
            )
            if repeats and not _AFFIX.search(header):
                raise InputError(
                    f"The column '{header}' of {self.name} holds the labels themselves, not a "
                    f"model's probabilities; put those in a column named 'prob_{header}'."
                )

    def _keys(self, header: str) -> list[str]:
        """Return what a header may mean: as it stands, and without `prob` or `pred`."""
        return [finding_key(self.reading.finding(it)) for it in (header, _AFFIX.sub("", header))]

    def _best(self, name: str, headers: list[str]) -> str:
        """Beside probabilities, a column of 0 and 1 holds labels or a model's yes and no."""
        best = headers
        if len(best) > 1:
            graded = [it for it in headers if _are_probabilities(self.cells[it])]
            best = graded or [it for it in headers if _AFFIX.search(it)] or headers
        if len(best) > 1:
            first, second, *_ = best
            self.reading.ask(
                f"{self.name} has two columns for {name}, '{first}' and '{second}'; choose:",
                {f"'{it}'": self.reading.to_ignore(*(o for o in best if o != it)) for it in best},
            )
            raise all_at_once(self.reading.problems)
        return best[0]

    def probabilities(self, headers: Sequence[str]) -> pd.DataFrame:
        """Return these columns by image, without the rows that are empty in all of them."""
        cells = self.cells[list(headers)]
        cells = cells[~cells.apply(lambda column: column.str.lower().isin(_NO_NUMBER)).all(axis=1)]
        if cells.empty:
            raise InputError(
                f"{self.name} has no probabilities under '{headers[0]}'; fill them in."
            )
        numbers = cells.apply(_numbers)
        for header in headers:
            if (wrong := ~numbers[header].between(0, 1)).any():
                row = wrong.idxmax()
                raise InputError(
                    f"Row {row} of {self.name} has '{cells.at[row, header][:40]}' under "
                    f"'{header}'; write a probability from 0 to 1 there, or remove the row."
                )
        by_image = numbers.join(self.images.rename(IMAGE)).drop_duplicates()
        if (again := by_image[IMAGE].duplicated()).any():
            row, image = again.idxmax(), by_image[IMAGE][again].iloc[0]
            raise InputError(
                f"Rows {(by_image[IMAGE] == image).idxmax()} and {row} of {self.name} give "
                f"{image} different probabilities; keep one of them."
            )
        return by_image.set_index(IMAGE)


def _numbers(cells: pd.Series) -> pd.Series:
    """Read 0.83, 0,83 and 83%. No probability has thousands, so a comma is never ambiguous."""
    digits = cells.str.replace(",", ".").str.removesuffix("%").str.strip()
    numbers = pd.to_numeric(digits, errors="coerce").astype(float)
    return numbers.where(~cells.str.endswith("%"), numbers / 100)


def _are_probabilities(cells: pd.Series) -> bool:
    numbers = _numbers(cells).dropna()
    return bool(numbers.between(0, 1).all() and (numbers % 1).any())
