"""The cells of an Excel workbook, as text."""

import io
import re
import zipfile

from raycxr.errors import InputError

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
OTHER_WORKBOOK_SUFFIXES = (".xls", ".ods", ".numbers")
MAX_CELLS = 30_000_000
_EXACT_NUMBERS = 1e15  # Excel keeps 15 digits

Row = tuple[int, list[str]]  # its number in the file, and its cells


def is_workbook(name: str) -> bool:
    return name.lower().endswith(WORKBOOK_SUFFIXES)


def read_sheets(data: bytes | bytearray, name: str, max_bytes: int) -> dict[str, list[Row]]:
    """Return each sheet's rows that are not empty."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        _check_size(data, name, max_bytes)
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(data))
        sheets = {
            title: workbook.get_sheet_by_name(title, load_merged_cells=False).to_python(
                skip_empty_area=False
            )
            for title in workbook.sheet_names
        }
    except CalamineError, zipfile.BadZipFile:
        raise InputError(
            f"{name} is damaged, has a password, or is no workbook; save it again as .xlsx or CSV."
        ) from None
    return {title: _filled(rows) for title, rows in sheets.items()}


def _check_size(data: bytes | bytearray, name: str, max_bytes: int) -> None:
    """A small workbook can unpack to gigabytes, or span billions of empty cells."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        parts = archive.infolist()
        starts = [archive.open(it).read(4096) for it in parts if "worksheets/" in it.filename]
    corners = re.findall(rb'<dimension ref="[^":]*:?\b([A-Z]+)(\d+)"', b"".join(starts))
    cells = sum(_column_number(letters) * int(rows) for letters, rows in corners)
    if cells > MAX_CELLS or sum(part.file_size for part in parts) > max_bytes:
        raise InputError(
            f"{name} is too large; copy its table to a new workbook, or to a CSV file."
        )


def _column_number(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**place for place, letter in enumerate(letters[::-1]))


def _filled(rows: list[list]) -> list[Row]:
    texts = ((number, list(map(_text, cells))) for number, cells in enumerate(rows, start=1))
    return [row for row in texts if any(row[1])]


def _text(cell: object) -> str:
    if isinstance(cell, float) and cell.is_integer():
        # The exponent shows that the last digits of a long id are lost.
        return f"{cell:.0f}" if abs(cell) < _EXACT_NUMBERS else f"{cell:.14E}"
    return str(cell).strip()
