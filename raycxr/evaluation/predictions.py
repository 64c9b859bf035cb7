"""The predictions file: `image`, a column of probabilities for each finding, then any others."""

import re

import pandas as pd

from raycxr.data.columns import IMAGE

# What a spreadsheet would run as a formula or turn into a number, and the escape mark itself.
_NOT_TEXT = re.compile(r"'*(?:\s*[=+\-@]|[\t\r]|\d+\.?\d*(?:[eE][+-]?\d+)?$)")


def _escape(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and _NOT_TEXT.match(cell) else cell


def _unescape(cell: str) -> str:
    return cell.removeprefix("'") if _NOT_TEXT.match(cell) else cell


def predictions_csv(frame: pd.DataFrame) -> str:
    """Return CSV whose text stays text in a spreadsheet, by a leading ' where it must."""
    safe = frame[[IMAGE, *frame.columns.drop(IMAGE)]]
    for name in safe.select_dtypes(exclude=["number", "bool"]):
        safe = safe.assign(**{name: safe[name].map(_escape)})
    return str(safe.rename(columns=_escape).to_csv(index=False, lineterminator="\n"))
