"""The search for the best offsets through the Fourier transforms of the maps' rows.

Inverting a two-dimensional spectrum for each of the n² pairs is slow, so only rows are
transformed. At one vertical offset dy, the pairs' cross spectra summed over rows are a matrix
product, and their inverse transforms are a product with a table of cosines (C) and one of sines
(S). The responses at ±dx are C ∓ S, of which the larger is C + |S|.
"""

import math
from collections.abc import Sequence

import keras
import tensorflow as tf

from keras_cooc.layers.correlation import steps
from keras_cooc.layers.correlation.steps import INDEX, Offsets


def multiplications(height: int, width: int, reach: Offsets) -> float:
    """Count those for one pair."""
    frequencies = (width + reach.dx) // 2 + 1
    mean_rows = height - reach.dy / 2
    return (reach.dy + 1) * frequencies * (4 * mean_rows + 2 * (reach.dx + 1))


def search(maps: tf.Tensor, reach: Offsets) -> tuple[tf.Tensor, Offsets]:
    """Return every pair's largest correlation and where it is, each (batch, n, n)."""
    _, _, width, n = keras.ops.shape(maps)
    # Padded to this length, no shift wraps around.
    length = width + reach.dx
    waves = _waves(length, width, maps.dtype)
    tables = [_inverse(wave, length)[: reach.dx + 1] for wave in waves]
    maps_at_once = steps.SIZE // n // (length // 2 + 1)

    def downward(images: tf.Tensor) -> tuple[tf.Tensor, Offsets]:
        spectra = _row_spectra(images, *waves)
        found = steps.map_groups(
            lambda band: _search_band(band, spectra, tables, reach.dy),
            tf.transpose(spectra[0], [3, 0, 1, 2]),
            (maps.dtype, Offsets(INDEX, INDEX)),
            maps_at_once,
        )
        return tf.nest.map_structure(lambda x: tf.transpose(x, [1, 0, 2]), found)

    # Many maps an image go through in bands, and few maps several images at a time.
    return steps.search_in_groups(downward, maps, maps_at_once // n // 2)


def _search_band(
    band: tf.Tensor, spectra: Sequence[tf.Tensor], tables: Sequence[tf.Tensor], reach: tf.Tensor
) -> tuple[tf.Tensor, Offsets]:
    """Pair some maps with all, at 0 ≤ dy ≤ `reach`. Each result is (maps, images, n).

    Args:
        band: Their spectra, (maps, frequencies, images, 2 * height).
        spectra: Those of all n maps, as `_row_spectra` gives them.
        tables: The cosines and the sines that invert a spectrum, (distances, frequencies).
        reach: The largest dy.
    """
    count, frequencies, images, rows = keras.ops.shape(band)
    # A spare map keeps the arrays' strides off powers of two, which thrash the cache.
    fixed = tf.pad(tf.transpose(band, [1, 2, 3, 0]), [[0, 0], [0, 0], [0, 0], [0, 1]])

    def search_row(dy: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        overlap = fixed[:, :, : rows - 2 * dy]

        def invert(table: tf.Tensor, moved: tf.Tensor) -> tf.Tensor:
            cross = tf.matmul(overlap, moved[:, :, 2 * dy :], transpose_a=True)
            return tf.matmul(table, tf.reshape(cross, [frequencies, -1]))

        even, odd = map(invert, tables, spectra)
        peaks, distance = steps.peaks(even + tf.abs(odd))
        return peaks, tf.where(_pick(odd, distance) > 0, -distance, distance)

    row_peaks, row_dx = tf.map_fn(
        search_row,
        tf.range(reach + 1),
        fn_output_signature=(band.dtype, INDEX),
        parallel_iterations=steps.PARALLEL,
    )
    peaks, dy = steps.peaks(row_peaks)
    return tf.nest.map_structure(
        lambda flat: tf.transpose(tf.reshape(flat, [images, count + 1, -1])[:, :count], [1, 0, 2]),
        (peaks, Offsets(dy, _pick(row_dx, dy))),
    )


def _waves(length: tf.Tensor, width: tf.Tensor, dtype: tf.DType) -> tuple[tf.Tensor, tf.Tensor]:
    """Return the cosines and the sines of a real transform, each (frequencies, width)."""
    turns = tf.range(length // 2 + 1)[:, None] * tf.range(width) % length
    angles = tf.cast(turns, dtype) * (2 * math.pi / tf.cast(length, dtype))
    return tf.cos(angles), tf.sin(angles)


def _inverse(wave: tf.Tensor, length: tf.Tensor) -> tf.Tensor:
    """Return the table (width, frequencies) that undoes a transform by `wave`."""
    # All but the constant and Nyquist terms also stand for their negative frequency.
    copies = tf.where(2 * tf.range(length // 2 + 1) % length > 0, 2, 1)
    return tf.transpose(wave) * tf.cast(copies, wave.dtype) / tf.cast(length, wave.dtype)


def _row_spectra(
    images: tf.Tensor, cosines: tf.Tensor, sines: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """Return the rows' spectra F, and −iF, each as real (frequencies, images, 2 * height, n).

    Real and imaginary parts alternate along the third axis, so that the real products Fᵀ·F and
    Fᵀ·(−iF) are the real and imaginary parts of the cross spectrum, summed over rows. Rows are
    short, so a matrix product transforms them sooner than an FFT.
    """
    count, height, width, n = keras.ops.shape(images)
    columns = tf.reshape(tf.transpose(images, [2, 0, 1, 3]), [width, -1])
    real, imaginary = (tf.reshape(wave @ columns, [-1, n]) for wave in (cosines, -sines))
    shape = [-1, count, 2 * height, n]
    return (
        tf.reshape(tf.concat([real, imaginary], axis=1), shape),
        tf.reshape(tf.concat([imaginary, -real], axis=1), shape),
    )


def _pick(values: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
    """Return `values[rows[c], c]` for each column c."""
    columns = tf.shape(values, INDEX)[1]
    return tf.gather(tf.reshape(values, [-1]), rows * columns + tf.range(columns))
