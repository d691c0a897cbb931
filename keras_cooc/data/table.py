"""A table of paths and labels, with splits, groups and boxes if it has them."""

import os
import re
import unicodedata
from collections import defaultdict
from pathlib import Path

from keras_cooc.data.cells import Sheet, read_sheet
from keras_cooc.data.listing import SPLIT_NAMES, Box, Example, Listing, name_some
from keras_cooc.errors import DataError

# Headers are compared in lower case, letters and digits only. A field's own name wins.
_OTHER_NAMES = {
    "path": "(image|img|photo|picture|file)(file)?(path|name)?",
    "label": "(label|class|species|category)(name)?",
    "split": "set|subset",
    "group": "groupid",
}
_CORNERS = [
    ("x0", "y0", "x1", "y1"),
    ("x1", "y1", "x2", "y2"),
    ("xmin", "ymin", "xmax", "ymax"),
    ("left", "top", "right", "bottom"),
]


def load_table(path: Path, data_dir: Path | None = None) -> Listing:
    """List a table's photos, whose paths start from `data_dir`, or else from the table's folder."""
    sheet = read_sheet(path, lambda row: all(_candidates(row, key) for key in ("path", "label")))
    if sheet is None:
        raise DataError(
            f"{path} has no header row with the columns 'path' and 'label', separated by commas, "
            "semicolons, tabs or bars."
        )
    columns = _columns(path, sheet.header)
    root = data_dir or path.parent
    examples, incomplete = [], []
    for number, row in sheet.rows:
        cells = {key: row[i] if i < len(row) else "" for key, i in columns.items()}
        try:
            _check_shape(row, sheet, columns)
            if cells["path"] and cells["label"]:
                examples.append(_example(cells, root, sheet.separator))
            else:
                incomplete.append(f"row {number}")
        except ValueError as error:
            raise DataError(f"{path}, row {number}: {error}.") from error
    if not examples:
        raise DataError(f"{path} has no row with both a path and a label.")
    if not any(os.path.isfile(example.path) for example in examples):  # noqa: PTH113 (never raises)
        raise DataError(
            f"None of the photos that {path} lists is there, such as {examples[0].path}. Give the "
            "folder that its paths start from as --data-dir."
        )
    unused = [name for i, name in enumerate(sheet.header) if name and i not in columns.values()]
    findings = {
        "Passed over, for want of a path or label": incomplete,
        "Columns not used": unused,
        **_doubtful_labels(examples, sheet.guessed_encoding),
    }
    notes = [f"{what}: {name_some(found, 8)}." for what, found in findings.items() if found]
    return Listing(path.stem, tuple(examples), " ".join(notes))


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def _candidates(header: list[str], key: str) -> list[int]:
    """Return the positions of the columns that could be the field `key`."""
    names = list(enumerate(map(_plain, header)))
    exact = [i for i, name in names if name == key]
    return exact or [i for i, name in names if re.fullmatch(_OTHER_NAMES.get(key, key), name)]


def _columns(path: Path, header: list[str]) -> dict[str, int]:
    """Map each field that the table has to its column; a box's are called x0, y0, x1 and y1."""
    found = {key: _candidates(header, key) for key in _OTHER_NAMES}
    boxes = [[_candidates(header, name) for name in names] for names in _CORNERS]
    box = max(boxes, key=lambda corners: sum(map(bool, corners)))
    if all(box):
        found.update(zip(_CORNERS[0], box, strict=True))
    elif sum(map(bool, box)) > 1:
        raise DataError(f"{path} has only part of a box. A box is the columns x0, y0, x1 and y1.")
    for key, positions in found.items():
        if len(positions) > 1:
            names = " or ".join(repr(header[i]) for i in positions)
            raise DataError(f"In {path}, {names} could be the {key}. Call just one column {key!r}.")
    return {key: positions[0] for key, positions in found.items() if positions}


def _check_shape(row: list[str], sheet: Sheet, columns: dict[str, int]) -> None:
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
        if swallowed or (later_lines and i in columns.values()):
            raise ValueError("a cell runs over several lines; look for an unclosed quote")


def _example(cells: dict[str, str], root: Path, separator: str) -> Example:
    split = cells.get("split")
    if split is not None and split.lower() not in SPLIT_NAMES:
        raise ValueError(f"the split is {split!r}, not train, val or test")
    label = " ".join(cells["label"].split())
    if any(unicodedata.category(character) == "Cc" for character in label):
        raise ValueError(f"the label {label!r} holds a control character")
    corners = [cells.get(key, "") for key in _CORNERS[0]]
    return Example(
        _locate(root, cells["path"]),
        label,
        split and SPLIT_NAMES[split.lower()],
        cells.get("group") or None,
        _box(corners, separator) if any(corners) else None,
    )


def _locate(root: Path, written: str) -> Path:
    """Find a path that may have been written on Windows, or with macOS's spelling of accents."""
    written = written.replace("\\", "/")
    spellings = [written, *(unicodedata.normalize(form, written) for form in ("NFC", "NFD"))]
    return next(filter(os.path.exists, (root / text for text in spellings)), root / written)


def _box(corners: list[str], separator: str) -> Box:
    # A dot is surely the decimal mark, not one of thousands, only in a workbook or between commas.
    marks = "," if separator in (",", "") else "[.,]"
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
        spellings[re.sub(r"[\s_-]", "", label.casefold())].append(repr(label))
    return {
        "Kept as separate classes, though spelt nearly alike": [
            " and ".join(alike) for alike in spellings.values() if len(alike) > 1
        ],
        f"The table was read as {guessed_encoding}; save it as UTF-8 if these look wrong": [
            label for label in labels if guessed_encoding and not label.isascii()
        ],
    }
