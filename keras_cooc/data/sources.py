"""From what the user typed to a listing."""

import os
import tempfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from keras_cooc.data.cells import TABLE_SUFFIXES
from keras_cooc.data.datasets.cub import is_cub, load_cub
from keras_cooc.data.datasets.demo import load_demo
from keras_cooc.data.datasets.fish import load_fish
from keras_cooc.data.datasets.food100 import load_food100
from keras_cooc.data.datasets.tfds import load_tfds
from keras_cooc.data.files import holds_photos
from keras_cooc.data.folder import load_folder
from keras_cooc.data.in_memory import load_objects
from keras_cooc.data.listing import Listing
from keras_cooc.data.notes import Note
from keras_cooc.data.table import read_table
from keras_cooc.errors import DataError, SettingsError
from keras_cooc.system.storage import writable_cache

# Also a DataFrame or a `tf.data.Dataset`, neither of which this package may import to name.
Data = str | os.PathLike[str] | Listing | tuple[Any, Any] | Any


def load(
    data: str | os.PathLike[str],
    data_dir: str | os.PathLike[str] | None = None,
    seed: int = 0,
    *,
    label_column: str | Sequence[str] = (),
    class_depth: int | None = None,
    known: Collection[str] = (),
) -> Listing:
    """List a data set's labelled photos, without opening them.

    Args:
        data: A folder, a table, or one of the strings "cub", "food100", "demo", "tfds:NAME" and
            "fish[:1a|:1b][:dev|:eval]". A folder of photos that has such a name wins, unless
            `data_dir` is given.
        data_dir: Where the named data set is, or where a table's paths start from.
        seed: For the data sets that have no split of their own.
        label_column: The column of a table that holds the labels, or several to join.
        class_depth: How many folders down the classes are, if the tree can be read in two ways.
        known: A model's classes, which settle that too.

    Raises:
        DataError: The data cannot be had or understood.

    Returns:
        The photos, with their labels and any split.

    Example:
        >>> len(load("birds").split("train"))
        18
    """
    folder, columns = _folder(data_dir), _names(label_column)
    if class_depth is not None and not (isinstance(class_depth, int) and class_depth > 0):
        raise SettingsError(f"class_depth must be a whole number from 1; got {class_depth!r}.")
    load_path = partial(_load_path, label_column=columns, class_depth=class_depth, known=known)
    if not isinstance(data, str):
        listing = load_path(Path(data), folder)
    elif data in ("cub", "demo", "fish", "food100") and not folder and holds_photos(Path(data)):
        listing = load_path(Path(data), None)
        note = f"Using the folder ./{data}, not the built-in data set of that name."
        listing = replace(listing, note=Note.joined([note, listing.note]))
    else:
        listing = _load_named(data, folder, seed) or load_path(Path(data), folder)
    return _not_empty(listing, folder or data)


@contextmanager
def opened(
    data: Data,
    data_dir: str | os.PathLike[str] | None,
    seed: int,
    label_column: str | Sequence[str],
    class_depth: int | None,
    known: Collection[str] = (),
) -> Iterator[Listing]:
    """Yield the listing of any data. Photos from memory are files for as long as this lasts."""
    if isinstance(data, Listing):
        yield data
    elif isinstance(data, str | os.PathLike):
        yield load(
            data, data_dir, seed, label_column=label_column, class_depth=class_depth, known=known
        )
    else:
        with tempfile.TemporaryDirectory(dir=writable_cache("datasets")) as scratch:
            folder, columns = _folder(data_dir), _names(label_column)
            yield _not_empty(
                load_objects(data, Path(scratch).absolute(), folder, columns), "the data"
            )


def _folder(data_dir: str | os.PathLike[str] | None) -> Path | None:
    folder = None if data_dir is None else Path(data_dir).expanduser()
    if folder and not folder.is_dir():
        raise DataError(f"{folder} is not a folder.")
    return folder


def _names(columns: str | Sequence[str] | None) -> list[str]:
    return [str(name) for name in ([columns] if isinstance(columns, str | int) else columns or ())]


def _not_empty(listing: Listing, where: object) -> Listing:
    if not listing.examples:
        raise DataError(f"There are no labelled photos in {where}.")
    return listing


def _load_named(data: str, folder: Path | None, seed: int) -> Listing | None:
    match data.split(":"):
        case ["cub"]:
            return load_cub(folder)
        case ["demo"]:
            _refuse_data_dir(data, folder)
            return load_demo()
        case ["tfds", _, *_]:
            return load_tfds(data.removeprefix("tfds:"), folder)
        case ["food100"] if folder:
            return load_food100(folder, seed)
        case ["fish", *options] if folder:
            return load_fish(folder, options, seed)
        case ["food100"] | ["fish", *_]:
            raise DataError(f"Download and unpack {data}, then give its folder as --data-dir.")
        case [""]:
            raise DataError("No data set was named.")
    return None


def _load_path(
    path: Path,
    data_dir: Path | None,
    label_column: list[str],
    class_depth: int | None,
    known: Collection[str],
) -> Listing:
    path = path.expanduser()
    if path.is_dir():
        _refuse_data_dir(path, data_dir)
        return (
            load_cub(path) if is_cub(path) else load_folder(path, class_depth, label_column, known)
        )
    if path.is_file() and path.suffix.lower() in TABLE_SUFFIXES:
        if class_depth:
            raise DataError(f"--class-depth has no meaning for the table {path}; leave it out.")
        return read_table(path, data_dir, label_column).listing
    raise DataError(
        f"{path} {'is not a table' if path.exists() else 'does not exist'}. Give a folder of class "
        "folders, a CSV, JSON or workbook file, or one of cub, food100, fish, demo and tfds:NAME."
    )


def _refuse_data_dir(data: str | Path, data_dir: Path | None) -> None:
    if data_dir:
        raise DataError(f"--data-dir has no meaning for {data}; leave it out.")
