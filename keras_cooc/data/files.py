"""Finding the photos among a person's files."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from keras_cooc.data.listing import name_some
from keras_cooc.errors import DataError

_PHOTO_SUFFIXES = frozenset(
    [
        ".avif",
        ".bmp",
        ".gif",
        ".heic",
        ".heif",
        ".hif",
        ".jfif",
        ".jp2",
        ".jpe",
        ".jpeg",
        ".jpg",
        ".pgm",
        ".png",
        ".ppm",
        ".tif",
        ".tiff",
        ".webp",
    ]
)
_SYSTEM_NAMES = frozenset(
    ["$recycle.bin", "@eadir", "__macosx", "__pycache__", "desktop.ini", "icon\r", "lost+found",
     "system volume information", "thumbs.db"]
)  # fmt: skip


def find_photos(
    paths: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
) -> Iterator[Path]:
    """Yield each file named, and the photos at any depth of each folder named, sorted by name.

    Raises:
        DataError: A path is missing or there is no photo. This is raised by the call itself,
            before any photo is yielded.
    """
    given = [Path(paths)] if isinstance(paths, str | os.PathLike) else list(map(Path, paths))
    if not given:
        raise DataError("No photos were given.")
    for path in given:
        if not path.exists():
            raise DataError(f"{path} does not exist.")
    if all(path.is_dir() and not any(map(is_photo, walk(path))) for path in given):
        raise DataError(f"There are no photos in {name_some(given)}.")
    return (
        photo
        for path in given
        for photo in (filter(is_photo, walk(path)) if path.is_dir() else [path])
    )


def is_photo(path: Path) -> bool:
    """Whether a file's name says that it is a photo."""
    return path.suffix.lower() in _PHOTO_SUFFIXES


def walk(folder: Path, _above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Yield the files at any depth, sorted, following links but not round a loop.

    Hidden and system files are passed over. A broken link is yielded, so that it gets reported.
    """
    real = folder.resolve()
    if any(ancestor.is_relative_to(real) for ancestor in _above):
        return
    try:
        names = sorted(path.name for path in folder.iterdir())
    except OSError as error:
        raise DataError(f"Cannot list {folder}: {error.strerror}.") from error
    for name in names:
        path = folder / name
        if name.startswith(".") or name.lower() in _SYSTEM_NAMES:
            continue
        if path.is_dir():
            yield from walk(path, (*_above, real))
        elif path.is_file() or not path.exists():  # Not a pipe or device, which would block.
            yield path
