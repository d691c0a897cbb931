"""Where a table starts, and which of its columns hold the paths, the labels and the rest."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from keras_cooc.data.cells import Row, Sheet, Start
from keras_cooc.data.listing import SPLIT_NAMES
from keras_cooc.data.locator import Locator
from keras_cooc.data.notes import name_some

# Headers are compared in lower case, letters and digits only. A field's own name wins.
_OTHER_NAMES = {
    "path": "(image|img|photo|picture|file)(file)?(path|name)?s?",
    "label": "(label|class|species|category|choice)(name|s)?",
    "split": "set|subset",
    "group": "groupid",
}
# These can also be a rank above the one that is meant, as a class is above a species.
_RANKS = ("class", "category")
CORNERS = ("x0", "y0", "x1", "y1")
_BOXES = [
    CORNERS,
    ("x1", "y1", "x2", "y2"),
    ("xmin", "ymin", "xmax", "ymax"),
    ("left", "top", "right", "bottom"),
]
_MARKS = {"1": True, "1.0": True, "true": True, "0": False, "0.0": False, "false": False, "": False}
_SAMPLE = 200


@dataclass(frozen=True)
class Columns:
    """What a table's columns are for.

    Attributes:
        fields: The columns of the `path`, and of any `split`, `group` and `CORNERS`.
        labels: Those that give the label together.
        one_hot: Whether each of those stands for a class, and marks its photos.
        is_named: Whether their names say so, and not only their content.
    """

    fields: dict[str, int]
    labels: list[int]
    one_hot: bool = False
    is_named: bool = False


def named_start(rows: list[Row]) -> Start | None:
    """Find a header that calls its columns a path and a label."""
    for at, row in enumerate(rows):
        if _named(row, "path") and _named(row, "label"):
            return Start(row, at + 1)
    return None


def start_by(is_photo: Callable[[str], object], rows: list[Row]) -> Start | None:
    """Find the rows that name a photo and something else, and any header above them."""
    places = [
        (at, column)
        for at, row in enumerate(rows)
        for column, cell in enumerate(row)
        if cell and sum(map(bool, row)) > 1 and is_photo(cell)
    ]
    if not places:
        return None
    ((column, evidence),) = Counter(column for _, column in places).most_common(1)
    first = next(at for at, each in places if each == column)
    values = {
        (i, cell)
        for row in rows[first:]
        if row != rows[first - 1]
        for i, cell in enumerate(row)
        if cell
    }
    for at in reversed(range(first)):
        row = rows[at]
        if sum(map(bool, row)) < 2 or len(row) <= column:
            continue
        if not values & set(enumerate(row)):
            return Start(row, at + 1, evidence)
        first = at  # a row whose photo is missing
    width = max(map(len, rows[first:]))
    return Start([str(number + 1) for number in range(width)], first, evidence)


def path_column(sheet: Sheet, locator: Locator) -> int | None:
    """Return the column whose cells name the most photos that exist, if any does."""
    step, named = -(-len(sheet.rows) // _SAMPLE), _named(sheet.header, "path")
    samples = {i: sheet.column(i)[::step] for i, name in enumerate(sheet.header) if name}
    for find in (locator.as_written, lambda cell: tuple(locator.search(cell))):
        found = {i: [find(cell) for cell in cells] for i, cells in samples.items()}
        counts = {i: len(set(filter(None, each))) for i, each in found.items()}
        if most := max(counts.values(), default=0):
            best = [i for i in named if 2 * counts[i] > most]
            best = best or [i for i, count in counts.items() if count == most]
            return _only(sheet, best[:1] + [i for i in best if found[i] != found[best[0]]], "path")
    return None


def choose(sheet: Sheet, path: int, label_column: Sequence[str]) -> Columns:
    """Give the other columns their parts.

    Raises:
        ValueError: if that cannot be done in just one way.
    """
    asked = [_asked(sheet, name) for name in _split_names(sheet, label_column)]
    fields = {"path": path, **_fields(sheet, taken={path, *asked})}
    if asked:
        return Columns(fields, asked, is_named=True)

    rest = {i: sheet.column(i) for i in range(len(sheet.header)) if i not in fields.values()}
    rest = {i: cells for i, cells in rest.items() if any(cells)}
    named = [i for i in _named(sheet.header, "label") if i != path]
    marks = [i for i, cells in rest.items() if {*map(str.lower, cells)} <= _MARKS.keys()]
    if len(named) == 1 and _plain(sheet.header[named[0]]) in _RANKS:
        named += [i for i in rest if i != named[0] and _refines(rest[i], sheet.column(named[0]))]
    if len(named) == 1:
        return Columns(fields, named, is_named=True)

    telling = [i for i, cells in rest.items() if _could_be_labels(cells)]
    if not named and len(marks) > 1 and set(telling) <= set(marks):
        return Columns(fields, marks, one_hot=True, is_named=True)
    if not named and len(only := list(rest) if len(rest) == 1 else telling) == 1:
        return Columns(fields, only)
    if not rest:
        raise ValueError("it has no labels beside its paths")
    names = " or ".join(repr(sheet.header[i]) for i in (named or list(rest))[:30])
    raise ValueError(f"{names} could be the label. Choose one with --label-column, or join several")


def marked(header: Row, row: Row, columns: list[int]) -> list[str]:
    """Return the names of those one-hot columns that mark a row."""
    return [header[i] for i in columns if i < len(row) and _MARKS[row[i].lower()]]


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def _named(header: Row, key: str) -> list[int]:
    """Return the columns whose names say that they are the field `key`."""
    names = [(i, _plain(name.rpartition(".")[2])) for i, name in enumerate(header)]
    exact = [i for i, name in names if name == key]
    return exact or [i for i, name in names if re.fullmatch(_OTHER_NAMES.get(key, key), name)]


def _only(sheet: Sheet, columns: list[int], key: str) -> int:
    if len(columns) > 1:
        names = " or ".join(repr(sheet.header[i]) for i in columns)
        raise ValueError(f"{names} could be the {key}. Call just one column {key!r}")
    return columns[0]


def _split_names(sheet: Sheet, given: Sequence[str]) -> list[str]:
    return [x for name in given for x in ([name] if name in sheet.header else name.split(","))]


def _asked(sheet: Sheet, name: str) -> int:
    found = [i for i, each in enumerate(sheet.header) if each == name]
    found = found or [i for i, each in enumerate(sheet.header) if _plain(each) == _plain(name)]
    if not found:
        raise ValueError(f"it has no column {name!r}, but {name_some(sheet.header, 30)}")
    return _only(sheet, found, "label")


def _fields(sheet: Sheet, taken: set[int]) -> dict[str, int]:
    header = ["" if i in taken else name for i, name in enumerate(sheet.header)]
    found = {key: _named(header, key) for key in ("split", "group")}
    labels = _named(header, "label")
    if not found["split"] and len(header) > 2:
        others = (i for i, name in enumerate(header) if name and i not in labels)
        found["split"] = [
            i for i in others if {*map(str.lower, sheet.column(i))} <= SPLIT_NAMES.keys()
        ]
    boxes = [[_named(header, name) for name in names] for names in _BOXES]
    box = max(boxes, key=lambda corners: sum(map(bool, corners)))
    if all(box):
        found.update(zip(CORNERS, box, strict=True))
    elif sum(map(bool, box)) > 1:
        raise ValueError("it has only part of a box. A box is the columns x0, y0, x1 and y1")
    return {key: _only(sheet, columns, key) for key, columns in found.items() if columns}


def _could_be_labels(cells: list[str]) -> bool:
    """Neither one value throughout, nor a number for each row."""
    values = set(cells)
    return len(values) > 1 and not (len(values) == len(cells) and all(map(str.isdigit, values)))


def _refines(finer: list[str], coarser: list[str]) -> bool:
    """Whether a column of names divides another's classes further, as species divide genera."""
    names, pairs = set(finer), set(zip(finer, coarser, strict=True))
    divides = len(set(coarser)) < len(names) == len(pairs) <= len(finer) / 2
    return divides and not any(character.isdigit() for name in names for character in name)
