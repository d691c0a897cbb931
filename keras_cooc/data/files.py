"""Finding the photos among a person's files."""

import logging
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePath

from keras_cooc.data.notes import name_some
from keras_cooc.errors import DataError

logger = logging.getLogger(__name__)

_PHOTO_SUFFIX = re.compile(
    r"\.(avif|bmp|gif|hei[cf]|hif|jfif|jp[2eg]|jpeg|mpo|p[gnp]m|png|tiff?|webp)"
)
_SYSTEM_NAME = re.compile(
    r"\..*|[$#@]recycle(\.bin)?|@eadir|__macosx|desktop\.ini|icon\r|lost\+found|thumbs\.db"
    r"|system volume information"
)


def find_photos(
    paths: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
) -> Iterator[Path]:
    """Yield each file named, and the photos at any depth of each folder named, sorted by name.

    Raises:
        DataError: A path is missing or there is no photo. This is raised by the call itself,
            before any photo is yielded.

    Args:
        paths: One or many files and folders.

    Returns:
        An iterator over the photos' paths.

    Example:
        >>> len(list(find_photos(["photo.jpg", "birds/test"])))
        10
    """
    given = [Path(paths)] if isinstance(paths, str | os.PathLike) else list(map(Path, paths))
    given = [Path(os.path.expanduser(path)) for path in given]  # noqa: PTH111 (never raises)
    if not given:
        raise DataError("No photos were given.")
    for path in given:
        if not path.exists():
            raise DataError(f"{path} does not exist.")
    if all(path.is_dir() and not holds_photos(path) for path in given):
        raise DataError(f"There are no photos in {name_some(given)}.")
    return (
        photo
        for path in given
        for photo in (filter(is_photo, walk(path)) if path.is_dir() else [path])
    )


def holds_photos(folder: Path) -> bool:
    """Whether this is a folder with a photo somewhere in it."""
    return folder.is_dir() and any(map(is_photo, walk(folder)))


def is_photo(path: PurePath) -> bool:
    """Whether a file's name says that it is a photo."""
    return bool(_PHOTO_SUFFIX.fullmatch(path.suffix.lower()))


def walk(folder: Path, _above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Yield the files at any depth, sorted, following links but not round a loop.

    Hidden and system files are passed over, and so, with a warning, is a subfolder that cannot be
    listed. A broken link is yielded, so that it gets reported.
    """
    real = folder.resolve()
    if any(ancestor.is_relative_to(real) for ancestor in _above):
        return
    try:
        with os.scandir(folder) as listed:
            entries = sorted(listed, key=lambda entry: entry.name)
    except OSError as error:
        if not _above:
            raise DataError(f"Cannot list {folder}: {error.strerror}.") from error
        logger.warning("Passed over %s, which cannot be listed: %s.", folder, error.strerror)
        return
    for entry in entries:
        path = folder / entry.name
        if _SYSTEM_NAME.fullmatch(entry.name.lower()):
            continue
        try:
            is_folder, is_file = entry.is_dir(), entry.is_file()
        except OSError:  # a link round a loop, or into a folder that is closed to us
            is_folder, is_file = False, True
        if is_folder:
            yield from walk(path, (*_above, real))
        elif is_file or not os.path.exists(path):  # noqa: PTH110 (not a pipe, which would block)
            yield path
