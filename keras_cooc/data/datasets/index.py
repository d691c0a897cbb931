"""Finding and reading the index files that published data sets come with."""

from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from keras_cooc.errors import DataError

Row = TypeVar("Row")


def find_index(data_dir: Path, *names: str) -> Path:
    """Return the first of the files named that is in `data_dir` or one folder below it."""
    for pattern in [*names, *(f"*/{name}" for name in names)]:
        found = sorted(data_dir.glob(pattern))
        if len(found) > 1:
            raise DataError(f"{data_dir} holds both {found[0]} and {found[1]}. Name one's folder.")
        if found:
            return found[0]
    raise DataError(f"There is no {names[0]} in {data_dir}. Name the unpacked data set's folder.")


def read_index(path: Path, parse: Callable[[str], Row], header: bool = False) -> list[Row]:
    """Parse each line that is not blank; `parse` refuses one with ValueError or LookupError."""
    try:
        lines = path.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}.") from error
    rows = []
    for number, line in enumerate(lines[header:], start=1 + header):
        try:
            if line.strip():
                rows.append(parse(line.strip()))
        except (ValueError, LookupError) as error:
            raise DataError(f"{path}, line {number}: cannot make sense of {line!r}.") from error
    if not rows:
        raise DataError(f"{path} lists nothing.")
    return rows
