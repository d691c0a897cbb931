"""From what the user typed to a listing."""

import os
from dataclasses import replace
from pathlib import Path

from keras_cooc.data.cells import TABLE_SUFFIXES
from keras_cooc.data.datasets.cub import is_cub, load_cub
from keras_cooc.data.datasets.demo import load_demo
from keras_cooc.data.datasets.fish import load_fish
from keras_cooc.data.datasets.food100 import load_food100
from keras_cooc.data.datasets.tfds import load_tfds
from keras_cooc.data.files import holds_photos
from keras_cooc.data.folder import load_folder
from keras_cooc.data.listing import Listing
from keras_cooc.data.table import load_table
from keras_cooc.errors import DataError


def load(
    data: str | os.PathLike[str], data_dir: str | os.PathLike[str] | None = None, seed: int = 0
) -> Listing:
    """List a data set's labelled photos, without opening them.

    Args:
        data: A folder, a table, or one of the strings "cub", "food100", "demo", "tfds:NAME" and
            "fish[:1a|:1b][:dev|:eval]". A folder of photos that has such a name wins, unless
            `data_dir` is given.
        data_dir: Where the named data set is, or where a table's paths start from.
        seed: For the data sets that have no split of their own.

    Raises:
        DataError: The data cannot be had or understood.

    Returns:
        The photos, with their labels and any split.

    Example:
        >>> len(load("birds").split("train"))
        18
    """
    folder = None if data_dir is None else Path(data_dir).expanduser()
    if folder and not folder.is_dir():
        raise DataError(f"{folder} is not a folder.")
    if not isinstance(data, str):
        listing = _load_path(Path(data), folder)
    elif data in ("cub", "demo", "fish", "food100") and not folder and holds_photos(Path(data)):
        listing = _load_path(Path(data), None)
        note = f"Using the folder ./{data}, not the built-in data set of that name. {listing.note}"
        listing = replace(listing, note=note.strip())
    else:
        listing = _load_named(data, folder, seed)
    if not listing.examples:
        raise DataError(f"There are no labelled photos in {folder or data}.")
    return listing


def _load_named(data: str, folder: Path | None, seed: int) -> Listing:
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
    return _load_path(Path(data), folder)


def _load_path(path: Path, data_dir: Path | None) -> Listing:
    path = path.expanduser()
    if path.is_dir():
        _refuse_data_dir(path, data_dir)
        return load_cub(path) if is_cub(path) else load_folder(path)
    if path.is_file() and path.suffix.lower() in TABLE_SUFFIXES:
        return load_table(path, data_dir)
    raise DataError(
        f"{path} {'is not a table' if path.exists() else 'does not exist'}. Give a folder of class "
        "folders, a CSV file or workbook, or one of cub, food100, fish, demo and tfds:NAME."
    )


def _refuse_data_dir(data: str | Path, data_dir: Path | None) -> None:
    if data_dir:
        raise DataError(f"--data-dir has no meaning for {data}; leave it out.")
