"""Where files go and what they are called, and how one comes to exist whole or not at all."""

import atexit
import functools
import itertools
import logging
import os
import re
import tempfile
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs

from keras_cooc.errors import CoocError

logger = logging.getLogger(__name__)


def cache_folder() -> Path:
    """Return our folder in the user's cache, which follows `XDG_CACHE_HOME`."""
    if chosen := os.environ.get("XDG_CACHE_HOME"):  # which platformdirs ignores on Windows
        return Path(chosen, "keras-cooc")
    return platformdirs.user_cache_path("keras-cooc", appauthor=False)


def writable_cache(*parts: str) -> Path:
    """Create a folder in the cache, and mark it as used; failing that, one for this process."""
    try:
        folder = cache_folder().joinpath(*parts)
        folder.mkdir(parents=True, exist_ok=True)
        with drafts(folder):
            return folder
    except OSError:
        folder = Path(_stand_in().name, *parts)
        folder.mkdir(parents=True, exist_ok=True)
        return folder


@functools.cache
def _stand_in() -> tempfile.TemporaryDirectory:
    logger.warning("Cannot write to the cache %s, so nothing is kept for later.", cache_folder())
    folder = tempfile.TemporaryDirectory(prefix="keras-cooc-")
    atexit.register(folder.cleanup)
    return folder


def folder_size(folder: Path) -> int:
    """Return the bytes in all files below `folder`, which another process may be changing."""
    size = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):
                size += Path(parent, name).stat().st_size
    return size


def safe_name(text: str, otherwise: str) -> str:
    """Return `text` as part of a file's name: no path, not hidden, and at most 200 bytes."""
    name = re.sub(r"[^\w.-]+", "-", unicodedata.normalize("NFC", text))
    return name[:50].strip(".-") or otherwise


def numbered(path: Path) -> Iterator[Path]:
    """Yield `path`, then `path`-2, `path`-3, and so on."""
    yield path
    for number in itertools.count(2):
        yield path.with_name(f"{path.name}-{number}")


def occupied(path: Path) -> bool:
    """Whether a folder written at `path` would have to replace more than an empty folder."""
    return any(path.iterdir()) if path.is_dir() else os.path.lexists(path)


def require_writable(path: Path, kind: type[CoocError] = CoocError) -> None:
    """Raise `kind` unless `path`, and any missing folders above it, could be created."""
    with writing(path, kind):
        parent = next(each for each in path.absolute().parents if each.exists())
    if not (parent.is_dir() and os.access(parent, os.W_OK)):
        raise kind(f"Cannot write {path}: {parent} is not a folder that you can write to.")


@contextmanager
def writing(path: Path, kind: type[CoocError] = CoocError) -> Iterator[None]:
    """Turn a failure to write into an error that names `path`."""
    try:
        yield
    except OSError as error:
        raise kind(f"Cannot write {path}: {error.strerror or error}.") from error


def drafts(folder: Path) -> tempfile.TemporaryDirectory:
    """Return a hidden, temporary folder inside `folder`, which is created if need be."""
    folder.mkdir(parents=True, exist_ok=True)
    return tempfile.TemporaryDirectory(prefix=".partial-", dir=folder)


@contextmanager
def staged(target: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a path to write a file or folder at, and rename it to `target` on success.

    A file replaces an earlier file. A folder never replaces one that holds anything: that
    raises `OSError`.
    """
    target = Path(target)
    with drafts(target.parent) as folder:
        draft = Path(folder, target.name)
        yield draft
        if draft.is_dir() and target.is_dir():
            target.rmdir()  # on Windows a rename cannot replace even an empty folder
        draft.replace(target)
