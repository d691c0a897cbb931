"""The maximal correlation of every pair of feature maps.

Two searches give the same result, and the one that has less to do runs: `products` for small maps
or few offsets, `spectra` for the rest. Both skip the upward offsets, because pair (i, j) at an
offset is pair (j, i) at the opposite one.

Any size may be unknown until run time, so eager calls on maps of different shapes share a trace.
"""

import functools
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from keras_cooc.layers.correlation import products, spectra
from keras_cooc.layers.correlation.gradient import gradient
from keras_cooc.layers.correlation.steps import Offsets, Search

# A multiplication costs more in `spectra`, whose results pass through memory more often.
_SPECTRAL_COST = 1.5


def max_correlation(maps: tf.Tensor, max_offset: int | None = None) -> tf.Tensor:
    """Return each pair of maps' largest correlation over the offsets at which they overlap.

    Args:
        maps: `(batch, height, width, n)`, of any floating-point type.
        max_offset: The most rows and columns by which to shift, or `None` for no limit.

    Returns:
        `(batch, n, n)`, symmetric, of the type of `maps`. Its gradient flows through the offsets
        that `best_offsets` gives.

    Example:
        >>> max_correlation(tf.ones((1, 3, 3, 2))).numpy().tolist()
        [[[9.0, 9.0], [9.0, 9.0]]]
    """
    maps = tf.convert_to_tensor(maps)
    values = _run(_correlate, maps, max_offset)
    batch, _, _, n = maps.shape
    return tf.cast(tf.ensure_shape(values, [batch, n, n]), maps.dtype)


def best_offsets(maps: tf.Tensor, max_offset: int | None = None) -> tf.Tensor:
    """Return the `(dy, dx)` at which each pair correlates most, as integers `(batch, n, n, 2)`.

    Entry `[b, i, j]` lays `maps[b, y + dy, x + dx, j]` over `maps[b, y, x, i]`, and entry
    `[b, j, i]` is its negative. A pair with an all-zero map gets `(0, 0)`.

    Args:
        maps: `(batch, height, width, n)`, of any floating-point type.
        max_offset: The most rows and columns by which to shift, or `None` for no limit.

    Returns:
        The offsets.

    Example:
        >>> maps = np.zeros((1, 3, 3, 2), "float32")
        >>> maps[0, 0, 0, 0] = maps[0, 1, 2, 1] = 1
        >>> best_offsets(maps)[0, 0, 1].numpy().tolist()
        [1, 2]
    """
    maps = tf.convert_to_tensor(maps)
    _, offsets = _run(_locate, maps, max_offset)
    batch, _, _, n = maps.shape
    return tf.ensure_shape(tf.stack(offsets, axis=-1), [batch, n, n, 2])


@tf.autograph.experimental.do_not_convert
def _run(function: Callable, maps: tf.Tensor, max_offset: int | None) -> Any:
    # Half precision would round the sums and misplace their maxima.
    dtype = tf.float64 if maps.dtype == tf.float64 else tf.float32
    limit = tf.int32.max if max_offset is None else min(max_offset, tf.int32.max)
    search = _cheaper_search(maps.shape[1], maps.shape[2], limit)
    if tf.executing_eagerly():
        return _as_graph(function, search, dtype)(tf.cast(maps, dtype), limit)
    # A caller's graph gets a trace of its own, in which the limit is the constant that XLA needs.
    return function(search, tf.cast(maps, dtype), limit)


def _cheaper_search(height: int | None, width: int | None, limit: int) -> Search:
    if height is None or width is None:
        return products.search if limit <= 1 else spectra.search
    sizes = (height, width, Offsets(min(height - 1, limit), min(width - 1, limit)))
    direct = products.multiplications(*sizes) <= _SPECTRAL_COST * spectra.multiplications(*sizes)
    return products.search if direct else spectra.search


@functools.cache
def _as_graph(function: Callable, search: Search, dtype: tf.DType) -> Callable:
    """Wrap `function(search, maps, limit)` so that even eager calls run as a graph.

    A graph runs steps side by side, and drops the offsets when no gradient needs them.
    """
    signature = [tf.TensorSpec([None] * 4, dtype), tf.TensorSpec([], tf.int32)]
    return tf.function(
        lambda maps, limit: function(search, maps, limit), signature, autograph=False
    )


def _correlate(search: Search, maps: tf.Tensor, limit: tf.Tensor) -> tf.Tensor:
    @tf.custom_gradient
    def correlate(maps: tf.Tensor) -> tuple[tf.Tensor, Callable]:
        values, offsets = _locate(search, maps, limit)
        return values, lambda upstream: gradient(maps, _reach(maps, limit), offsets, upstream)

    return correlate(maps)


def _locate(search: Search, maps: tf.Tensor, limit: tf.Tensor) -> tuple[tf.Tensor, Offsets]:
    """Return every pair's largest correlation and where it is, each (batch, n, n)."""
    return search(maps, _reach(maps, limit))


def _reach(maps: tf.Tensor, limit: tf.Tensor) -> Offsets:
    return Offsets(*(tf.minimum(side - 1, limit) for side in keras.ops.shape(maps)[1:3]))
