"""The maximal correlation of every pair of feature maps, and its gradient.

Inverting a two-dimensional spectrum for each of the n² pairs is slow, so only rows are
transformed. At one vertical offset dy, the pairs' cross spectra summed over rows are a matrix
product, and their inverse transforms are a product with a table of cosines (C) and one of sines
(S). The responses at ±dx are C ∓ S, of which the larger is C + |S|. Negative dy needs no work,
because pair (i, j) at an offset is pair (j, i) at the opposite one.

Every size is read at run time, so height and width may be unknown and eager calls share a trace.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

# Elements in the largest array of one step. Smaller steps drown in the cost of starting an
# operation, and larger ones fall out of the processor's cache.
_STEP_SIZE = 2**20
# Steps in flight: one computes while the other starts its next operation. More only take memory.
_PARALLEL_STEPS = 2
# On a GPU, TensorFlow does int32 arithmetic on the host, which would stall every step.
_INDEX = tf.int64


class _Offsets(NamedTuple):
    """Rows and columns: each pair's best offset, or how far the search reaches."""

    dy: tf.Tensor
    dx: tf.Tensor


def max_correlation(maps: tf.Tensor, max_offset: int | None = None) -> tf.Tensor:
    """Return each pair of maps' largest correlation over the offsets at which they overlap.

    Args:
        maps: `(batch, height, width, n)`, of any floating-point type.
        max_offset: The most rows and columns by which to shift, or `None` for no limit.

    Returns:
        `(batch, n, n)`, symmetric, of the type of `maps`. Its gradient flows through the offsets
        that `best_offsets` gives.
    """
    maps = tf.convert_to_tensor(maps)
    values = _run(_correlate, maps, max_offset)
    batch, _, _, n = maps.shape
    return tf.cast(tf.ensure_shape(values, [batch, n, n]), maps.dtype)


def best_offsets(maps: tf.Tensor, max_offset: int | None = None) -> tf.Tensor:
    """Return the `(dy, dx)` at which each pair correlates most, as integers `(batch, n, n, 2)`.

    Entry `[b, i, j]` lays `maps[b, y + dy, x + dx, j]` over `maps[b, y, x, i]`, and entry
    `[b, j, i]` is its negative. A pair with an all-zero map gets `(0, 0)`.
    """
    maps = tf.convert_to_tensor(maps)
    _, offsets = _run(_search, maps, max_offset)
    batch, _, _, n = maps.shape
    return tf.ensure_shape(tf.stack(offsets, axis=-1), [batch, n, n, 2])


@tf.autograph.experimental.do_not_convert
def _run(function: Callable, maps: tf.Tensor, max_offset: int | None) -> Any:
    # There are no FFTs in half precision.
    dtype = tf.float64 if maps.dtype == tf.float64 else tf.float32
    limit = tf.int32.max if max_offset is None else min(max_offset, tf.int32.max)
    # A caller's graph gets a trace of its own, in which the limit is the constant that XLA needs.
    if tf.executing_eagerly():
        function = _as_graph(function, dtype)
    return function(tf.cast(maps, dtype), limit)


@functools.cache
def _as_graph(function: Callable, dtype: tf.DType) -> Callable:
    """Wrap `function(maps, max_offset)` so that even eager calls run as a graph.

    A graph runs steps side by side, and drops the offsets when no gradient needs them.
    """
    signature = [tf.TensorSpec([None] * 4, dtype), tf.TensorSpec([], tf.int32)]
    return tf.function(function, input_signature=signature, autograph=False)


def _correlate(maps: tf.Tensor, max_offset: tf.Tensor) -> tf.Tensor:
    @tf.custom_gradient
    def correlate(maps: tf.Tensor) -> tuple[tf.Tensor, Callable]:
        values, offsets = _search(maps, max_offset)
        return values, lambda upstream: _gradient(maps, max_offset, offsets, upstream)

    return correlate(maps)


def _search(maps: tf.Tensor, max_offset: tf.Tensor) -> tuple[tf.Tensor, _Offsets]:
    """Return every pair's largest correlation and where it is, each (batch, n, n)."""
    _, height, width, n = tf.unstack(tf.shape(maps))
    reach = _reach(maps, max_offset)
    cosines, sines = _inverse_tables(width + reach.dx, reach.dx, maps.dtype)
    frequencies = tf.shape(cosines)[1]

    def search_group(images: tf.Tensor) -> tuple[tf.Tensor, _Offsets]:
        spectra, turned = _row_spectra(images, reach.dx)
        # A spare channel keeps the arrays' strides off powers of two, which thrash the cache.
        fixed = tf.pad(spectra, [[0, 0], [0, 0], [0, 0], [0, 1]])

        def search_row(dy: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            overlap = fixed[:, :, : 2 * (height - dy)]

            def invert(table: tf.Tensor, moved: tf.Tensor) -> tf.Tensor:
                cross = tf.matmul(overlap, moved[:, :, 2 * dy :], transpose_a=True)
                return tf.matmul(table, tf.reshape(cross, [frequencies, -1]))

            odd = invert(sines, turned)
            peaks, distance = _peaks(invert(cosines, spectra) + tf.abs(odd))
            return peaks, tf.where(_pick(odd, distance) > 0, -distance, distance)

        row_peaks, row_dx = tf.map_fn(
            search_row,
            tf.range(reach.dy + 1),
            fn_output_signature=(maps.dtype, _INDEX),
            parallel_iterations=_PARALLEL_STEPS,
        )
        peaks, dy = _peaks(row_peaks)
        peaks, dy, dx = (
            tf.reshape(flat, [-1, n + 1, n])[:, :n] for flat in (peaks, dy, _pick(row_dx, dy))
        )
        return _add_upward_offsets(peaks, _Offsets(dy, dx))

    signature = (maps.dtype, _Offsets(_INDEX, _INDEX))
    return _map_groups(search_group, maps, signature, _STEP_SIZE // n // n // frequencies)


def _reach(maps: tf.Tensor, max_offset: tf.Tensor) -> _Offsets:
    return _Offsets(*tf.unstack(tf.minimum(tf.shape(maps)[1:3] - 1, max_offset)))


def _row_spectra(images: tf.Tensor, padding: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Return the rows' spectra F, and −iF, each as real (frequencies, images, 2 * height, n).

    Real and imaginary parts alternate along the third axis, so that the real products Fᵀ·F and
    Fᵀ·(−iF) are the real and imaginary parts of the cross spectrum, summed over rows.
    """
    count, height, _, n = tf.unstack(tf.shape(images))
    rows = tf.transpose(tf.pad(images, [[0, 0], [0, 0], [0, padding], [0, 0]]), [0, 1, 3, 2])
    spectra = tf.transpose(tf.signal.rfft(rows), [3, 0, 1, 2])
    real, imaginary = tf.math.real(spectra), tf.math.imag(spectra)
    shape = [-1, count, 2 * height, n]
    return (
        tf.reshape(tf.concat([real, imaginary], axis=3), shape),
        tf.reshape(tf.concat([imaginary, -real], axis=3), shape),
    )


def _inverse_tables(
    length: tf.Tensor, reach: tf.Tensor, dtype: tf.DType
) -> tuple[tf.Tensor, tf.Tensor]:
    """Return the inverse real FFT at 0 to `reach`: cosines and sines (reach + 1, frequencies)."""
    frequency = tf.range(length // 2 + 1)
    turns = tf.cast(tf.range(reach + 1)[:, None] * frequency % length, dtype)
    angles = turns * (2 * math.pi / tf.cast(length, dtype))
    # All but the constant and Nyquist terms also stand for their negative frequency.
    weights = tf.cast(tf.where(2 * frequency % length > 0, 2, 1), dtype) / tf.cast(length, dtype)
    return weights * tf.cos(angles), weights * tf.sin(angles)


def _peaks(values: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Return each column's maximum and the first row that holds it.

    `tf.argmax` is several times slower. Here a row that holds the maximum scores its own number
    times a tiny negative step, and any other scores its shortfall, which is far lower.
    """
    step = -(2.0**-120) if values.dtype == tf.float32 else -(2.0**-1000)
    rows = tf.cast(tf.shape(values)[0], values.dtype)
    peaks = tf.reduce_max(values, axis=0)
    ranks = tf.range(rows)[:, None] * step
    first = tf.reduce_max(tf.minimum(values - peaks, ranks), axis=0) / step
    # A column with a NaN must still name a row that exists.
    return peaks, tf.cast(tf.where(first < rows, first, 0), _INDEX)


def _pick(values: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
    """Return `values[rows[c], c]` for each column c."""
    columns = tf.shape(values, _INDEX)[1]
    return tf.gather(tf.reshape(values, [-1]), rows * columns + tf.range(columns))


def _add_upward_offsets(peaks: tf.Tensor, offsets: _Offsets) -> tuple[tf.Tensor, _Offsets]:
    """Complete a search of dy ≥ 0: pair (i, j) takes the result of (j, i) where that is better."""
    swapped = tf.transpose(peaks, [0, 2, 1])
    index = tf.range(tf.shape(peaks, _INDEX)[1])
    # Both orders must settle a tie alike, for the gradient counts on opposite offsets.
    keep = (peaks > swapped) | ((peaks >= swapped) & (index[:, None] <= index))
    return tf.maximum(peaks, swapped), _Offsets(
        *(tf.where(keep, offset, -tf.transpose(offset, [0, 2, 1])) for offset in offsets)
    )


def _gradient(
    maps: tf.Tensor, max_offset: tf.Tensor, offsets: _Offsets, upstream: tf.Tensor
) -> tf.Tensor:
    """Give map k the sum over j of map j, moved by their best offset, times g[k, j] + g[j, k]."""
    _, height, width, n = tf.unstack(tf.shape(maps))
    reach = _reach(maps, max_offset)
    # For each dy, where a moved map's rows lie after its first; outside the map, the blank row.
    y = tf.range(-reach.dy, reach.dy + 1)[:, None] + tf.range(height)
    row_steps = tf.cast(2 * tf.where((y >= 0) & (y < height), y, height), _INDEX)

    def group_gradient(group: tuple[tf.Tensor, _Offsets, tf.Tensor]) -> tf.Tensor:
        images, (dy, dx), weights = group
        rows, first_row = _shifted_rows(images, dx, reach.dx)

        def sum_partners(pairs: tuple[tf.Tensor, ...]) -> tf.Tensor:
            first_row, dy, weights = pairs
            moved = tf.gather(rows, tf.gather(row_steps, dy) + first_row[:, :, None])
            return tf.matmul(weights[:, None], tf.reshape(moved, [-1, n, height * width]))

        weights += tf.transpose(weights, [0, 2, 1])
        dy += tf.cast(reach.dy, _INDEX)
        pairs = tuple(tf.reshape(part, [-1, n]) for part in (first_row, dy, weights))
        sums = _map_groups(sum_partners, pairs, maps.dtype, _STEP_SIZE // n // height // width)
        return tf.transpose(tf.reshape(sums, [-1, n, height, width]), [0, 2, 3, 1])

    size = _STEP_SIZE // n // height // width // (reach.dx + 1)
    return _map_groups(group_gradient, (maps, offsets, upstream), maps.dtype, size)


def _shifted_rows(
    images: tf.Tensor, dx: tf.Tensor, reach: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """Tabulate the maps' rows at every horizontal shift, so that moving a map only copies rows.

    Returns:
        The table, (rows, width), and for each pair (k, j) of `dx` the index in it of the first row
        of map j moved by that much. Its next rows follow at every second index, then a blank one.
    """
    count, height, width, n = tf.unstack(tf.shape(images))
    maps = tf.transpose(images, [0, 3, 1, 2])
    flat = tf.reshape(tf.pad(maps, [[0, 0], [0, 0], [0, 1], [reach, width - reach]]), [-1])
    # Repeating the array one element short moves each copy one further to the left. Padded rows
    # fill two rows of the table, so a shift by a whole width more is simply the next of those.
    copies = tf.minimum(2 * reach + 1, width)
    repeated = tf.reshape(tf.tile(flat[None, :-1], [copies + 1, 1]), [-1])
    table = tf.reshape(repeated[: copies * tf.size(flat)], [-1, width])

    shift = tf.range(2 * reach + 1)
    shift_starts = shift % width * (tf.size(flat) // width) + shift // width
    map_starts = tf.reshape(tf.range(count * n) * 2 * (height + 1), [count, 1, n])
    starts = tf.gather(tf.cast(shift_starts, _INDEX), dx + tf.cast(reach, _INDEX))
    return table, starts + tf.cast(map_starts, _INDEX)


def _map_groups(function: Callable, inputs: Any, dtypes: Any, size: tf.Tensor) -> Any:
    """Apply `function` to equal groups of at most `size` rows of `inputs`, and join the results."""
    rows = tf.shape(tf.nest.flatten(inputs)[0])[0]
    groups = tf.maximum(-(-rows // tf.maximum(size, 1)), 1)
    size = tf.maximum(-(-rows // groups), 1)

    def split(tensor: tf.Tensor) -> tf.Tensor:
        shape = tf.unstack(tf.shape(tensor))[1:]
        # `tf.pad` has no GPU kernel for int64.
        padding = tf.zeros([groups * size - rows, *shape], tensor.dtype)
        return tf.reshape(tf.concat([tensor, padding], axis=0), [groups, size, *shape])

    def join(tensor: tf.Tensor) -> tf.Tensor:
        return tf.reshape(tensor, [-1, *tf.unstack(tf.shape(tensor))[2:]])[:rows]

    results = tf.map_fn(
        function,
        tf.nest.map_structure(split, inputs),
        fn_output_signature=dtypes,
        parallel_iterations=_PARALLEL_STEPS,
    )
    return tf.nest.map_structure(join, results)
