"""From photos to the square of pixels that a model takes."""

import functools
import os
from collections.abc import Callable, Iterable
from typing import IO, Any

import keras
import numpy as np
import tensorflow as tf
from PIL import Image

from keras_cooc.data import Example, find_photos, read_photo

Photo = str | os.PathLike | bytes | np.ndarray | Image.Image | Example
Photos = Photo | IO[bytes] | Iterable[Photo | IO[bytes]]


def gather(photos: Photos) -> list[Photo]:
    """List one photo or many, with each folder's photos in its place."""
    single = isinstance(photos, Photo | bytearray | memoryview) or hasattr(photos, "read")
    if hasattr(photos, "ndim") and not isinstance(photos, memoryview):
        single = photos.ndim in (2, 3)
    given: Any = [photos] if single else photos
    found: list[Photo] = []
    for photo in given:
        if isinstance(photo, str | os.PathLike) and _is_folder(photo):
            found += find_photos([photo])
        elif isinstance(photo, bytearray | memoryview):
            found.append(bytes(photo))
        elif hasattr(photo, "read"):  # at once, since the caller may close it or name it twice
            found.append(photo.read())
        else:
            found.append(photo if isinstance(photo, Photo) else np.asarray(photo))
    return found


def _is_folder(path: str | os.PathLike) -> bool:
    return os.path.isdir(os.path.expanduser(path))  # noqa: PTH111, PTH112 (these never raise)


def path_of(photo: Photo) -> str | None:
    """Return a photo's file, or None for one in memory."""
    path = photo.path if isinstance(photo, Example) else photo
    return str(path) if isinstance(path, str | os.PathLike) else None


def resize(photo: tf.Tensor, side: int) -> tf.Tensor:
    """Stretch whole photos (..., h, w, 3) to float32 (..., side, side, 3), here and in serving.

    No edge is cut off, so a point lies at the same fractions of the height and width in both.

    Args:
        photo: RGB from 0 to 255, of any numeric type.
        side: That of the model's input.

    Returns:
        The squares, from 0 to 255.

    Example:
        >>> keras_cooc.pixels.resize(np.zeros((2, 30, 40, 3), "uint8"), 16).shape
        TensorShape([2, 16, 16, 3])
    """
    # TensorFlow is quick only at changing the height, so it does that twice, with a turn between.
    for _ in range(2):
        *batch, height, width, _ = tf.unstack(tf.shape(photo))
        rows = tf.reshape(photo, [*batch, height, 1, width * 3])
        rows = tf.image.resize(rows, (side, 1), "bicubic", antialias=True)
        photo = keras.ops.swapaxes(tf.reshape(rows, [*batch, side, width, 3]), -3, -2)
    return tf.clip_by_value(photo, 0, 255)


def read(photo: Photo, min_side: int) -> np.ndarray:
    """Return a photo upright and in its own proportions; an example is cropped to its box."""
    if isinstance(photo, Example):
        return read_photo(photo.path, min_side, photo.box)
    return read_photo(photo, min_side)


def load(photo: Photo, side: int) -> np.ndarray:
    """Read a photo and resize it.

    Args:
        photo: A path, a Pillow image, an RGB array in 0–255, or an example.
        side: That of the model's input.

    Returns:
        Float32 (side, side, 3), from 0 to 255.

    Example:
        >>> keras_cooc.pixels.load("photo.jpg", 64).shape
        (64, 64, 3)
    """
    with tf.device("CPU"):
        return _resizer(side)(read(photo, side)).numpy()


@functools.cache
def _resizer(side: int) -> Callable[[np.ndarray], tf.Tensor]:
    signature = [tf.TensorSpec([None, None, 3], tf.uint8)]
    return tf.function(lambda photo: resize(photo, side), signature, autograph=False)
