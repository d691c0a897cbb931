"""Listing and clearing what is kept in the user's cache folder.

This module loads no TensorFlow, so that the command can use it without the package's `__init__`.
"""

import shutil
import uuid
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from keras_cooc.system.storage import cache_folder, folder_size

KINDS = ("features", "checkpoints", "datasets", "notes")


@dataclass(frozen=True)
class Entry:
    """One backbone's features, one unfinished fit's checkpoints, one data set, or its notes.

    Attributes:
        kind: One of `KINDS`.
        folder: Where it is.
        size: In bytes, with whatever a killed run left in it.
        changed: When the folder last changed; for features, when a fit last used them.
    """

    kind: str
    folder: Path
    size: int
    changed: datetime


def entries(kinds: Iterable[str] = KINDS) -> list[Entry]:
    """Return what the cache holds of these kinds.

    Args:
        kinds: Some of `KINDS`.

    Returns:
        An entry for each folder.

    Example:
        >>> {entry.kind for entry in entries(["features"])}
        {'features'}
    """
    kinds = set(kinds)
    if not kinds <= set(KINDS):
        raise ValueError(f"kinds must be among {', '.join(KINDS)}; got {sorted(kinds)}.")
    found = []
    for kind in filter(kinds.__contains__, KINDS):
        for folder in sorted((cache_folder() / kind).glob("*/")):
            with suppress(FileNotFoundError):  # another run has just removed it
                changed = datetime.fromtimestamp(folder.stat().st_mtime)
                found.append(Entry(kind, folder, folder_size(folder), changed))
    return found


def clear(kinds: Iterable[str] = KINDS) -> list[Entry]:
    """Remove the entries of these kinds, and return them. Models and weights are not touched.

    Args:
        kinds: Some of `KINDS`.

    Returns:
        The entries that were removed.

    Example:
        >>> removed = clear(["checkpoints"])
        >>> entries(["checkpoints"])
        []
    """
    removed = entries(kinds)
    for entry in removed:
        # Moved aside first, because a half-removed data set would pass for a whole one.
        aside = entry.folder.with_name(f".partial-{uuid.uuid4().hex}")
        with suppress(FileNotFoundError):
            entry.folder.rename(aside)
            if aside.is_symlink():
                aside.unlink()
            else:
                shutil.rmtree(aside)
    return removed
