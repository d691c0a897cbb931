"""A table of paths and labels, with splits, groups and boxes if it has them."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from keras_cooc.data import columns
from keras_cooc.data.cells import NoPhotos, Row, Sheet, read_sheet
from keras_cooc.data.columns import CORNERS, Columns
from keras_cooc.data.listing import SPLIT_NAMES, Box, Example, Listing, spelling, split_in
from keras_cooc.data.locator import Locator, looks_like_a_photo
from keras_cooc.data.notes import findings
from keras_cooc.errors import DataError

# What spreadsheets show where a formula failed, in several languages.
_ERROR_VALUE = re.compile(r"#(N[/.]?\w\.?|\w/\w|\D\S*[!?])|Err:\d+")


class Table(NamedTuple):
    """A table's photos, and whether its header says which column is the label."""

    listing: Listing
    is_named: bool


def read_table(path: Path, data_dir: Path | None, label_column: Sequence[str] = ()) -> Table:
    """List a table's photos, which lie under `data_dir`, or else under the table's folder."""
    locator = Locator(data_dir or path.parent)
    by_content = (partial(columns.start_by, test) for test in (looks_like_a_photo, locator.search))
    sheet = read_sheet(path, [columns.named_start, *by_content])
    if sheet is None:
        raise NoPhotos(
            f"{path} has no header row with the columns 'path' and 'label', and no row with both "
            f"a photo under {locator.root} and something else. {_advice(data_dir)}"
        )
    return from_sheet(sheet, path, locator, label_column, _advice(data_dir))


def from_sheet(
    sheet: Sheet, path: Path, locator: Locator, label_column: Sequence[str], advice: str
) -> Table:
    """List the photos of a sheet that came from `path`. `advice` is for when none is there."""
    if not sheet.rows:
        raise NoPhotos(f"{path} has no row with both a path and a label.")
    try:
        if (path_column := columns.path_column(sheet, locator)) is None:
            first = "; ".join(filter(None, sheet.rows[0][1][:4]))[:200]
            raise NoPhotos(
                f"None of the photos that {path} lists is under {locator.root}. Its first row is: "
                f"{first}. {advice}"
            )
        chosen = columns.choose(sheet, path_column, label_column)
    except ValueError as error:
        raise DataError(f"In {path}, {error}.") from error

    examples, cells, incomplete = [], [], []
    for number, row in sheet.rows:
        fields = {key: row[i] if i < len(row) else "" for key, i in chosen.fields.items()}
        try:
            _check_shape(row, sheet, chosen)
            if fields["path"] and (label := _label(row, sheet.header, chosen)):
                examples.append(_example(fields, label, sheet.separator))
                cells.append(fields["path"])
            else:
                incomplete.append(f"row {number}")
        except ValueError as error:
            raise DataError(f"{path}, row {number}: {error}.") from error
    if not examples:
        raise DataError(f"{path} has no row with both a path and a label.")

    splits = [example.split or split_in(path.stem) for example in examples]
    try:
        files = locator.all(cells, [example.label for example in examples], splits)
    except ValueError as error:
        raise DataError(f"In {path}, {error}. Write whole paths, or narrow --data-dir.") from error
    examples = [replace(x, path=file) for x, file in zip(examples, files, strict=True)]
    used = {*chosen.fields.values(), *chosen.labels}
    lists = {
        "The labels are from the column": []
        if chosen.is_named
        else [sheet.header[chosen.labels[0]]],
        "Passed over, for want of a path or of one label": incomplete,
        "Columns not used": [name for i, name in enumerate(sheet.header) if name and i not in used],
        **_doubtful_labels(examples, sheet.guessed_encoding),
    }
    listing = Listing(path.stem, tuple(examples), findings(lists, 8), locator.root)
    return Table(listing, chosen.is_named)


def clean_label(text: str) -> str:
    """Return a cell as a class's name: `1.0` is `1`, and a spreadsheet's error is none."""
    label = " ".join(text.split())
    if any(unicodedata.category(character) in ("Cc", "Cs") for character in label):
        raise ValueError(f"the label {label!r} holds a control character")
    return "" if _ERROR_VALUE.fullmatch(label) else re.sub(r"^(-?\d+)[.,]00?$", r"\1", label)


def _advice(data_dir: Path | None) -> str:
    if data_dir:
        return "Check that this is the folder of the photos, and that they are unpacked."
    return "Give the folder of the photos as --data-dir."


def _label(row: Row, header: Row, chosen: Columns) -> str:
    if chosen.one_hot:
        names = columns.marked(header, row, chosen.labels)
        return clean_label(names[0]) if len(names) == 1 else ""
    parts = [clean_label(row[i]) if i < len(row) else "" for i in chosen.labels]
    return " ".join(parts) if all(parts) else ""


def _check_shape(row: Row, sheet: Sheet, chosen: Columns) -> None:
    if not sheet.separator:
        return
    if any(row[max(i for i, name in enumerate(sheet.header) if name) + 1 :]):
        raise ValueError(
            f"it has more cells than the header; quote any that holds {sheet.separator!r}"
        )
    for i, cell in enumerate(row):
        # Remarks may run over lines, but not over what looks like further rows.
        later_lines = cell.splitlines()[1:]
        swallowed = any(
            line.count(sheet.separator) >= len(sheet.header) - 1 for line in later_lines
        )
        if swallowed or (later_lines and i in (*chosen.fields.values(), *chosen.labels)):
            raise ValueError("a cell runs over several lines; look for an unclosed quote")


def _example(cells: dict[str, str], label: str, separator: str) -> Example:
    split = cells.get("split")
    if split is not None and split.lower() not in SPLIT_NAMES:
        raise ValueError(f"the split is {split!r}, not train, val or test")
    corners = [cells.get(key, "") for key in CORNERS]
    return Example(
        Path(),
        label,
        split and SPLIT_NAMES[split.lower()],
        cells.get("group") or None,
        _box(corners, separator) if any(corners) else None,
    )


def _box(corners: list[str], separator: str) -> Box:
    # A dot is surely the decimal mark, not one of thousands, only in a workbook or between commas.
    marks = "," if separator in (",", "", " ") else "[.,]"
    for text in corners:
        if not re.fullmatch(r"[+-]?\d*[.,]?\d+([eE][+-]?\d\d?)?", text):
            raise ValueError(f"the box needs four numbers, but has {text!r}")
        if re.fullmatch(rf"[1-9]\d?{marks}\d{{3}}", text):
            raise ValueError(f"{text!r} could be thousands or a fraction; write whole pixels")
    x0, y0, x1, y1 = (float(text.replace(",", ".")) for text in corners)
    if x1 <= x0 or y1 <= y0:
        raise ValueError("the box must be its top left corner, then its bottom right corner")
    if max(x1, y1) <= 1:
        raise ValueError("the box must be in pixels, not in fractions of the photo")
    return x0, y0, x1, y1


def _doubtful_labels(examples: list[Example], guessed_encoding: str) -> dict[str, list[str]]:
    labels = sorted({example.label for example in examples})
    spellings = defaultdict(list)
    for label in labels:
        spellings[spelling(label)].append(repr(label))
    return {
        "Kept as separate classes, though spelt nearly alike": [
            " and ".join(alike) for alike in spellings.values() if len(alike) > 1
        ],
        f"The table was read as {guessed_encoding}; save it as UTF-8 if these look wrong": [
            label for label in labels if guessed_encoding and not label.isascii()
        ],
    }
