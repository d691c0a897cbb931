"""From what a table calls a photo to its file."""

import os
import re
import unicodedata
from collections import Counter, defaultdict
from functools import cached_property
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from keras_cooc.data.files import is_photo, walk
from keras_cooc.data.listing import split_in


def looks_like_a_photo(cell: str) -> bool:
    """Whether a cell ends like a photo's name."""
    return is_photo(PurePosixPath(_parts(cell)[-1]))


class Locator:
    """Finds photos under a folder, whatever the case, suffix or leading folders that a table gives.

    The folder is searched only if a path does not lead to a file as it is written.
    """

    def __init__(self, root: Path) -> None:
        self.root = root

    def as_written(self, cell: str) -> Path | None:
        """Find a path that may have been written on Windows, or with macOS's accents."""
        written = cell.replace("\\", "/")
        spellings = [written, *(unicodedata.normalize(form, written) for form in ("NFC", "NFD"))]
        paths = (self.root / os.path.expanduser(text) for text in spellings)  # noqa: PTH111
        return next(filter(os.path.isfile, paths), None)

    def search(self, cell: str) -> list[Path]:
        """Return the photos of a cell's name whose folders agree with its own the furthest up."""
        *folders, name = _parts(cell)
        # Label Studio puts eight digits in front of an uploaded file's name.
        found = self._by_name.get(name) or self._by_name.get(re.sub(r"^[0-9a-f]{8}-", "", name), {})
        for kept in range(len(folders), 0, -1):
            if agreeing := found.get(tuple(folders[-kept:])):
                return agreeing
        # If its folder is here and lacks it, a photo of that name elsewhere is another photo.
        return [] if folders and folders[-1] in self._folders else found.get((), [])

    def all(self, cells: list[str], labels: list[str], splits: list[str | None]) -> list[Path]:
        """Return each cell's file, or where it should have been.

        Raises:
            ValueError: if a cell could be either of two files, or two cells the same one.
        """
        written = [self.as_written(cell) for cell in cells]
        found = [[path] if path else self.search(x) for path, x in zip(written, cells, strict=True)]
        if 2 * sum(map(bool, written)) > len(cells):  # then the others' folders are right too
            for row in [row for row, path in enumerate(written) if not path]:
                place = tuple(_parts(cells[row])[:-1])
                found[row] = [path for path in found[row] if self._place(path) == place]

        votes = Counter(folder for paths in found for folder in {path.parent for path in paths})
        paths, sources = [], dict[Path, str]()
        for cell, label, split, own, exact in zip(
            cells, labels, splits, found, written, strict=True
        ):
            if len(own) > 1:
                own = self._likeliest(own, label, split, votes)
            if len(own) > 1:
                raise ValueError(f"{cell} could be {own[0]} or {own[1]}")
            if (
                own
                and not exact
                and _parts(other := sources.setdefault(own[0], cell)) != _parts(cell)
            ):
                raise ValueError(f"{other} and {cell} could both be {own[0]}")
            paths.append(own[0] if own else self.root / cell.replace("\\", "/"))
        return paths

    def _likeliest(
        self, paths: list[Path], label: str, split: str | None, votes: Counter[Path]
    ) -> list[Path]:
        def merit(path: Path) -> tuple[bool, bool, int]:
            place = self._place(path)
            in_split = bool(split) and split in map(split_in, place)
            return in_split, _plain(label) in place, votes[path.parent]

        best = max(map(merit, paths))
        return [path for path in paths if merit(path) == best]

    def _place(self, photo: Path) -> tuple[str, ...]:
        return tuple(map(_plain, photo.parts[len(self.root.parts) : -1]))

    @cached_property
    def _by_name(self) -> dict[str, dict[tuple[str, ...], list[Path]]]:
        """The photos by name or stem, and then by each tail of their folders."""
        index: dict[str, dict[tuple[str, ...], list[Path]]] = defaultdict(lambda: defaultdict(list))
        for photo in filter(is_photo, walk(self.root)):
            place = self._place(photo)
            for name in (photo.name, photo.stem):
                for start in range(len(place) + 1):
                    index[_plain(name)][place[start:]].append(photo)
        return dict(index)

    @cached_property
    def _folders(self) -> set[str]:
        return {place[-1] for places in self._by_name.values() for place in places if place}


def _plain(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _parts(cell: str) -> list[str]:
    """Return the folders and the name in a path or a URL."""
    if "://" in cell or "?" in cell:
        cell = unquote(re.sub(r"(\.\w+)\?.*", r"\1", cell))
    return [_plain(part) for part in re.split(r"[\\/]", cell) if part not in ("", ".")] or [""]
