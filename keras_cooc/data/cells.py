"""From a CSV file or a workbook to rows of text under a header."""

import csv
import io
import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from keras_cooc.errors import DataError

_TEXT_SUFFIXES = (".csv", ".tab", ".tsv", ".txt")
TABLE_SUFFIXES = (*_TEXT_SUFFIXES, ".ods", ".xls", ".xlsm", ".xlsx")
_SEPARATORS = ",;\t|"
_MAX_ROWS_ABOVE_HEADER = 50


@dataclass(frozen=True)
class Sheet:
    """A table's cells as trimmed text.

    Attributes:
        header: The names of the columns.
        rows: Each row that is not blank, after its number as a spreadsheet shows it.
        separator: What stands between cells; empty for a workbook.
        guessed_encoding: The encoding of a file that is not Unicode; otherwise empty.
    """

    header: list[str]
    rows: list[tuple[int, list[str]]]
    separator: str
    guessed_encoding: str


def read_sheet(path: Path, is_header: Callable[[list[str]], bool]) -> Sheet | None:
    """Return the table under the first row that `is_header`, or None if there is no such row.

    The separator is the one under which that row appears, so it is never a guess.
    """
    try:
        readings, encoding = _text(path) if path.suffix.lower() in _TEXT_SUFFIXES else _book(path)
        sheets = []
        for separator, rows in readings:
            numbered = enumerate(([_trim(cell) for cell in row] for row in rows), start=1)
            top = itertools.islice(numbered, _MAX_ROWS_ABOVE_HEADER + 1)
            if header := next((row for _, row in top if is_header(row)), None):
                body = [(number, row) for number, row in numbered if any(row) and row != header]
                sheets.append(Sheet(header, body, separator, encoding))
    except (OSError, ValueError, csv.Error) as error:
        raise DataError(f"Cannot read {path} as a table: {error}.") from error
    if len(sheets) > 1:
        raise DataError(f"{path} holds {len(sheets)} tables of photos. Save one as its own file.")
    return sheets[0] if sheets else None


Readings = list[tuple[str, Iterable[Iterable[object]]]]


def _text(path: Path) -> tuple[Readings, str]:
    import chardet

    content = path.read_bytes()
    encoding = chardet.detect(content, max_bytes=len(content) or 1, prefer_superset=True)[
        "encoding"
    ]
    if encoding is None:
        raise ValueError("it is not text")
    text = content.decode(encoding)
    readings: Readings = [
        (mark, csv.reader(io.StringIO(text, newline=""), delimiter=mark, skipinitialspace=True))
        for mark in _SEPARATORS
    ]
    return readings, "" if text.isascii() or encoding.lower().startswith("utf") else encoding


def _book(path: Path) -> tuple[Readings, str]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with CalamineWorkbook.from_path(path) as book:
            sheets = (book.get_sheet_by_name(s, load_merged_cells=False) for s in book.sheet_names)
            return [("", sheet.to_python(skip_empty_area=False)) for sheet in sheets], ""
    except CalamineError as error:
        raise ValueError(error) from error


def _trim(cell: object) -> str:
    # A workbook stores the label 7 as 7.0.
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell).strip()
