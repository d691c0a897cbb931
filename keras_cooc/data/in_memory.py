"""Labelled photos that are in memory: a pair of sequences, a DataFrame or a `tf.data.Dataset`.

Those that are not files yet are written to a folder, without loss, and named by their position.
"""

import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from keras_cooc.data.cells import Sheet, as_text
from keras_cooc.data.listing import Example, Listing
from keras_cooc.data.locator import Locator
from keras_cooc.data.notes import findings
from keras_cooc.data.photos import read_photo
from keras_cooc.data.table import clean_label, from_sheet
from keras_cooc.errors import DataError, PhotoError
from keras_cooc.system.storage import writing
from keras_cooc.system.text import count

MAX_PHOTOS = 1_000_000
_MISSING = object()


def load_objects(
    data: Any, scratch: Path, data_dir: Path | None, label_column: Sequence[str]
) -> Listing:
    """List photos from Python. Paths start from `data_dir`, or else from the working directory."""
    root = data_dir or Path()
    if hasattr(data, "itertuples"):
        return _frame(data, scratch, root, label_column)
    if hasattr(data, "element_spec"):
        return _pairs(_elements(data), scratch, root)
    if isinstance(data, tuple | list) and len(data) == 2 and all(map(_is_many, data)):
        return _pairs(itertools.zip_longest(data[0], data[1], fillvalue=_MISSING), scratch, root)
    raise DataError(
        "The data must be a folder, a table, a pair (photos, labels), a DataFrame or a "
        f"tf.data.Dataset of pairs; got {type(data).__name__}."
    )


def _is_many(things: object) -> bool:
    return isinstance(things, Iterable) and not isinstance(things, str | bytes)


def _pairs(pairs: Iterable[tuple[Any, Any]], scratch: Path, root: Path) -> Listing:
    examples, unlabelled = [], []
    for at, (photo, label) in enumerate(pairs):
        if photo is _MISSING or label is _MISSING:
            raise DataError(
                f"The pair has only {count(at, 'photo' if photo is _MISSING else 'label')}."
            )
        if at == MAX_PHOTOS:
            raise DataError(f"There are more than {MAX_PHOTOS:,} photos. Does the data repeat?")
        try:
            name = clean_label(as_text(_plain(label)))
        except ValueError as error:
            raise DataError(f"At position {at}, {error}.") from None
        if name:
            examples.append(Example(root / _file(photo, scratch / f"photo-{at}"), name))
        else:
            unlabelled.append(f"photo {at}")
    note = findings({"Passed over, for want of a label": unlabelled})
    return Listing("photos", tuple(examples), note, scratch)


def _plain(label: Any) -> object:
    """Return a label as one of Python's own values; a one-hot row gives its index."""
    if not hasattr(label, "__array__") and not isinstance(label, list):
        return label
    values = np.asarray(label)
    if values.size == 1:
        return values.item()
    if values.dtype.kind not in "biuf" or values.sum() != 1 or values.max() != 1:
        raise ValueError(f"the label {values.tolist()} is neither one value nor one-hot")
    return int(values.argmax())


def _file(photo: Any, place: Path) -> Path:
    if isinstance(photo, dict):  # as Hugging Face's data sets hold an image
        photo = photo.get("bytes") or photo.get("path")
    if isinstance(photo, bytes) and b"\0" not in photo and os.path.isfile(photo):  # noqa: PTH113
        photo = os.fsdecode(photo)  # TensorFlow has no other strings
    if isinstance(photo, str | os.PathLike):
        return Path(photo).expanduser()
    with writing(place, DataError):
        if isinstance(photo, bytes | bytearray | memoryview) or hasattr(photo, "read"):
            place.write_bytes(photo.read() if hasattr(photo, "read") else photo)
            return place
        try:
            pixels = read_photo(photo if isinstance(photo, Image.Image) else np.asarray(photo))
        except PhotoError as error:
            raise DataError(f"At position {place.name.split('-')[1]}: {error}") from None
        Image.fromarray(pixels).save(place, "PPM")
    return place


def _frame(frame: Any, scratch: Path, root: Path, label_column: Sequence[str]) -> Listing:
    def cell(value: Any, row: int, column: int) -> object:
        is_photo = isinstance(value, bytes | dict | Image.Image) or np.ndim(value) > 1
        return _file(value, scratch / f"photo-{row}-{column}") if is_photo else value

    values = frame.astype(object).where(frame.notna(), None).itertuples(index=False)
    rows = ([cell(x, row, at) for at, x in enumerate(each)] for row, each in enumerate(values))
    sheet, advice = Sheet.of(frame.columns, rows), "Give the folder of the photos as data_dir."
    return from_sheet(sheet, Path("the DataFrame"), Locator(root), label_column, advice).listing


def _elements(dataset: Any) -> Iterator[tuple[Any, Any]]:
    """Yield a data set's photos and labels, one by one. Keras's own has its `class_names`."""
    import tensorflow as tf

    spec, names = dataset.element_spec, getattr(dataset, "class_names", None)
    keys = ("image", "label") if isinstance(spec, dict) else (0, 1)
    if not isinstance(spec, dict | tuple) or len(spec) < 2 or (keys[0] and not {*keys} <= {*spec}):
        raise DataError(f"The data set must give pairs of a photo and a label, not {spec}.")
    if dataset.cardinality() == tf.data.INFINITE_CARDINALITY:
        raise DataError("The data set repeats without end. Leave out its `repeat`.")
    for element in dataset.as_numpy_iterator():
        photos, labels = (element[key] for key in keys)
        shape = getattr(photos, "shape", ())
        batched = len(shape) in (1, 4) or (len(shape) == 3 and shape[2:] not in [(1,), (3,), (4,)])
        for photo, label in zip(photos, labels, strict=True) if batched else [(photos, labels)]:
            yield photo, names[int(as_text(_plain(label)))] if names else label
