"""From a text file, a workbook or JSON to rows of text under a header."""

import csv
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from keras_cooc.data import records
from keras_cooc.errors import DataError

_TEXT_SUFFIXES = (".csv", ".lst", ".tab", ".tsv", ".txt")
_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
TABLE_SUFFIXES = (*_TEXT_SUFFIXES, *_JSON_SUFFIXES, ".ods", ".xls", ".xlsm", ".xlsx")
_SEPARATORS = ",;\t|"
_TOP_ROWS = 200
_MAX_BYTES = 10**9

Row = list[str]


class NoPhotos(DataError):
    """A file is not a table of the photos at hand."""


@dataclass(frozen=True)
class Sheet:
    """A table's cells as trimmed text.

    Attributes:
        header: The names of the columns; without a header, their numbers from 1.
        rows: Each row that is not blank, after its number as a spreadsheet shows it.
        separator: What stands between cells; empty if the format keeps them apart.
        guessed_encoding: The encoding of a file that is not Unicode; otherwise empty.
    """

    header: Row
    rows: list[tuple[int, Row]]
    separator: str = ""
    guessed_encoding: str = ""

    @classmethod
    def of(cls, header: Iterable[object], rows: Iterable[Iterable[object]]) -> "Sheet":
        """Return the sheet of some values of any plain type."""
        return cls([*map(as_text, header)], list(enumerate(_trimmed(rows), start=1)))

    def column(self, index: int) -> list[str]:
        return [row[index] if index < len(row) else "" for _, row in self.rows]


class Start(NamedTuple):
    """Where a table begins among some rows.

    Attributes:
        header: The names of its columns.
        body: The index of the first row below those.
        evidence: Of several ways to part a file's cells, the one with most is right.
    """

    header: Row
    body: int
    evidence: int = 0


def read_sheet(path: Path, finders: Sequence[Callable[[list[Row]], Start | None]]) -> Sheet | None:
    """Return the table that the first of `finders` to see one sees in the top rows, if any does.

    The separator is the one under which the table appears, so it is never a guess.
    """
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise ValueError(f"it is above the limit of {_MAX_BYTES // 10**9} GB")
        if path.suffix.lower() in _JSON_SUFFIXES:
            text, encoding = _decoded(path)
            return replace(Sheet.of(*records.table(text)), guessed_encoding=encoding)
        readings, encoding = _text(path) if path.suffix.lower() in _TEXT_SUFFIXES else _book(path)
        tops = [list(itertools.islice(rows, _TOP_ROWS)) for _, rows in readings]
        for find in finders:
            starts = {at: start for at, top in enumerate(tops) if (start := find(top))}
            if len(starts) > 1 and not readings[0][0]:
                raise DataError(
                    f"{path} holds {len(starts)} tables of photos. Save one as its own file."
                )
            if starts:
                at = max(starts, key=lambda at: starts[at].evidence)
                (separator, rest), (header, body, _) = readings[at], starts[at]
                rows = enumerate(itertools.chain(tops[at][body:], rest), start=body + 1)
                kept = [(number, row) for number, row in rows if any(row) and row != header]
                return Sheet(header, kept, separator, encoding)
    except (OSError, ValueError, RecursionError, csv.Error) as error:
        raise NoPhotos(f"Cannot read {path} as a table: {error}.") from error
    return None


def as_text(cell: object) -> str:
    """Return a value as the text that a person would type. A workbook stores 7 as 7.0."""
    if isinstance(cell, bytes):
        cell = cell.decode(errors="backslashreplace")
    if cell is None or cell != cell:  # NaN is how pandas says "none"
        return ""
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell).strip()


Readings = list[tuple[str, Iterator[Row]]]


def _trimmed(rows: Iterable[Iterable[object]]) -> Iterator[Row]:
    return ([*map(as_text, row)] for row in rows)


def _decoded(path: Path) -> tuple[str, str]:
    import chardet

    content = path.read_bytes()
    encoding = chardet.detect(content, max_bytes=len(content) or 1, prefer_superset=True)[
        "encoding"
    ]
    if encoding is None:
        raise ValueError("it is not text")
    text = content.decode(encoding)
    return text, "" if text.isascii() or encoding.lower().startswith("utf") else encoding


def _text(path: Path) -> tuple[Readings, str]:
    text, encoding = _decoded(path)

    def lines() -> Iterator[str]:
        return (line[0] for line in re.finditer(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+", text))

    readings = [
        (mark, _trimmed(csv.reader(lines(), delimiter=mark, skipinitialspace=True)))
        for mark in _SEPARATORS
    ]
    return [*readings, (" ", map(_spaced, lines()))], encoding


def _spaced(line: str) -> Row:
    """Part a line of a plain list, in which the file's name may hold spaces itself."""
    named = re.match(r"\s*(\S.*?\.[A-Za-z]\w{1,3})\s+(.*)", line[:4096])
    return [named[1], *named[2].split()] if named else line.split()


def _book(path: Path) -> tuple[Readings, str]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with CalamineWorkbook.from_path(path) as book:
            sheets = (book.get_sheet_by_name(s, load_merged_cells=False) for s in book.sheet_names)
            return [("", _trimmed(each.to_python(skip_empty_area=False))) for each in sheets], ""
    except CalamineError as error:
        raise ValueError(error) from error
