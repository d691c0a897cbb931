"""Check descriptors and hand them on in pieces of bounded size, so that X is never held whole."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any

import numpy as np
import tensorflow as tf
from sklearn.utils import check_array

from keras_cooc.errors import DataError
from keras_cooc.gmm.mixture import Mixture, Statistics, statistics

# Descriptors in one call: enough to hide Python's part, at 16 MB of float32 for 512 components.
CHUNK_ROWS = 8192
# First-order statistics in one batch of images: 28 MB in float32. Each batch has a fixed cost,
# but from 32 MB up glibc maps fresh pages for every array.
_BATCH_VALUES = 7 * 2**20
_BATCH_IMAGES = 256


def traced(function: Callable[..., Any]) -> Callable[..., Any]:
    """Run as one graph for all sizes, so that a search over settings does not keep retracing."""
    graph = tf.function(function, autograph=False)

    def any_size(value: Any) -> Any:
        if isinstance(value, np.ndarray | tf.Tensor):
            return tf.TensorSpec([None] * value.ndim, value.dtype)
        return value

    def call(*arguments: Any) -> Any:
        return graph.get_concrete_function(*tf.nest.map_structure(any_size, arguments))(*arguments)

    return call


_statistics = traced(statistics)


def batch_size(components: int, dim: int) -> int:
    """How many images' or classes' first-order statistics to hold at once."""
    return int(np.clip(_BATCH_VALUES // (components * dim), 1, _BATCH_IMAGES))


def is_sequence(X: Any) -> bool:
    return hasattr(X, "__len__") and hasattr(X, "__getitem__")


def by_position(X: Any) -> Any:
    """Undo the indexing by label of a pandas Series."""
    return X.to_numpy() if hasattr(X, "iloc") else X


def as_images(X: Any) -> Any:
    """Check that X is a sequence with at least one item; items are checked as they are read."""
    if getattr(X, "ndim", None) == 2 or not is_sequence(X) or len(X) == 0:
        raise DataError(
            "X must be a non-empty sequence with one (descriptors, dim) array for each image; "
            f"got {type(X).__name__} {getattr(X, 'shape', '')}".rstrip()
        )
    return by_position(X)


def read(item: Any, index: int, dim: int | None = None, dtype: Any = None) -> np.ndarray:
    """Check X[index] as a (descriptors, dim) array of numbers."""
    try:
        array = check_array(item, ensure_min_samples=0, ensure_all_finite=False)
    except ValueError as error:
        raise DataError(f"X[{index}] is not a (descriptors, dim) array: {error}") from error
    if dim not in (None, array.shape[1]):
        raise DataError(f"X[{index}] has {array.shape[1]} features, but {dim} were expected")
    return array if dtype is None else _finite(array, index, dtype)


def _finite(array: np.ndarray, index: int, dtype: Any) -> np.ndarray:
    array = array.astype(dtype, copy=False)
    if not np.isfinite(array).all():
        raise DataError(f"X[{index}] contains NaN or infinity")
    return array


def arrays(source: Any, worker: int = 0, workers: int = 1) -> Iterator[tuple[int, Any]]:
    """Number a worker's share of the items. Of a sequence, it touches no others."""
    if is_sequence(source):
        return ((index, source[index]) for index in range(worker, len(source), workers))
    return islice(enumerate(source), worker, None, workers)


def chunks(items: Iterable[tuple[int, Any]], dim: int, dtype: Any) -> Iterator[np.ndarray]:
    """Cut and join numbered arrays into chunks of `CHUNK_ROWS` descriptors, and a last one."""
    parts: list[np.ndarray] = []
    room = CHUNK_ROWS
    for index, item in items:
        rest = read(item, index, dim)
        while len(rest):
            part, rest = rest[:room], rest[room:]
            parts.append(_finite(part, index, dtype))
            room -= len(part)
            if not room:
                yield parts[0] if len(parts) == 1 else np.concatenate(parts)
                parts, room = [], CHUNK_ROWS
    if parts:
        yield np.concatenate(parts)


def image_statistics(mixture: Mixture, X: Any) -> Iterator[Statistics]:
    """Yield the statistics of a sequence of images, in order, a batch at a time."""
    components, dim = mixture.means.shape
    dtype, most = mixture.means.dtype, batch_size(components, dim)
    mixture = Mixture(*map(tf.constant, mixture))
    batch: list[np.ndarray] = []
    longest = 0
    for index, item in arrays(X):
        image = read(item, index, dim, dtype)
        if not len(image):
            raise DataError(f"X[{index}] has no descriptors")
        longest = max(longest, len(image))
        if batch and (len(batch) == most or (len(batch) + 1) * longest > CHUNK_ROWS):
            yield _batch_statistics(mixture, batch)
            batch, longest = [], len(image)
        batch.append(image)
    yield _batch_statistics(mixture, batch)


def _batch_statistics(mixture: Mixture, images: list[np.ndarray]) -> Statistics:
    lengths = np.array([len(image) for image in images])
    present = np.arange(lengths.max()) < lengths[:, None]
    padded = np.zeros((*present.shape, images[0].shape[1]), images[0].dtype)
    for row, image in zip(padded, images, strict=True):
        row[: len(image)] = image
    total = None
    for start in range(0, lengths.max(), CHUNK_ROWS):
        window = np.s_[:, start : start + CHUNK_ROWS]
        part = _statistics(mixture, padded[window], present[window].astype(padded.dtype))
        total = part if total is None else Statistics(*map(tf.add, total, part))
    assert total is not None
    check_range(total.counts)
    return total


def check_range(result: Any) -> None:
    """Refuse a result that finite descriptors have made overflow."""
    if not np.isfinite(result).all():
        raise DataError(
            "The descriptors are too large, or too far from the background model, to compute "
            "with. Rescale them, or fit on float64."
        )
