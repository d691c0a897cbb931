"""CUB-200-2011 (Wah et al. 2011), or a subset in its layout, with the official split."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from keras_cooc.data.datasets.download import Archive, fetch
from keras_cooc.data.datasets.index import find_index, read_index
from keras_cooc.data.listing import Box, Example, Listing

Value = TypeVar("Value")

ARCHIVE = Archive(
    name="cub",
    url="https://data.caltech.edu/records/65de6-vp158/files/CUB_200_2011.tgz?download=1",
    size=1_150_585_339,
    sha256="0c685df5597a8b24909f6a7c9db6d11e008733779a671760afef78feb49bf081",
)
_SPLIT_FILE = "train_test_split.txt"


def load_cub(data_dir: Path | None = None) -> Listing:
    """List an unpacked `CUB_200_2011` folder or its parent; without one, download the archive."""
    root = _root(data_dir)
    names = _by_id(root / "classes.txt", str)
    labels = _by_id(root / "image_class_labels.txt", names.__getitem__)
    splits = _by_id(root / _SPLIT_FILE, {"1": "train", "0": "test"}.__getitem__)

    def example(line: str) -> Example:
        photo, path = line.split(maxsplit=1)
        return Example(root / "images" / path, labels[photo], splits[photo])

    return Listing("cub", tuple(read_index(root / "images.txt", example)), root=root / "images")


def cub_boxes(data_dir: str | os.PathLike[str] | None = None) -> dict[Path, Box]:
    """Return the bird's (x0, y0, x1, y1) for each example's path. Some overrun their photo.

    Args:
        data_dir: `CUB_200_2011` or its parent. Without it, the data set is downloaded.

    Returns:
        The boxes, in pixels.

    Example:
        >>> list(cub_boxes("CUB_200_2011").values())
        [(10.0, 20.0, 40.0, 60.0)]
    """

    def corners(text: str) -> Box:
        x, y, width, height = map(float, text.split())
        return x, y, x + width, y + height

    root = _root(None if data_dir is None else Path(data_dir))
    boxes = _by_id(root / "bounding_boxes.txt", corners)
    paths = _by_id(root / "images.txt", (root / "images").joinpath)
    return {path: boxes[photo] for photo, path in paths.items() if photo in boxes}


def is_cub(folder: Path) -> bool:
    """Whether this is an unpacked `CUB_200_2011`, or a folder that holds no other."""
    beside = {path.name for path in folder.glob("[!.]*") if path.is_dir()}
    root = folder / "CUB_200_2011" if beside == {"CUB_200_2011"} else folder
    return (root / _SPLIT_FILE).is_file() and (root / "image_class_labels.txt").is_file()


def _root(data_dir: Path | None) -> Path:
    return find_index(data_dir or fetch(ARCHIVE), _SPLIT_FILE).parent


def _by_id(path: Path, parse: Callable[[str], Value]) -> dict[str, Value]:
    def row(line: str) -> tuple[str, Value]:
        key, value = line.split(maxsplit=1)
        return key, parse(value)

    return dict(read_index(path, row))
