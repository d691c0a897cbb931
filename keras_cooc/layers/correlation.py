"""The maximal correlation of every pair of feature maps, and its gradient."""

from collections.abc import Callable

import tensorflow as tf


def max_correlation(maps: tf.Tensor, max_offset: int | None = None) -> tf.Tensor:
    """Map (batch, height, width, n) to each pair's largest correlation, (batch, n, n)."""
    maps = tf.convert_to_tensor(maps)
    return tf.cast(_differentiable(_widen(maps), max_offset), maps.dtype)


def best_offsets(maps: tf.Tensor, max_offset: int | None = None) -> tf.Tensor:
    """Return the (dy, dx) at which each pair correlates most, (batch, n, n, 2)."""
    return _search(_widen(tf.convert_to_tensor(maps)), max_offset)[1]


def _widen(maps: tf.Tensor) -> tf.Tensor:
    return maps if maps.dtype == tf.float64 else tf.cast(maps, tf.float32)


def _reach(size: tf.Tensor, max_offset: int | None) -> tf.Tensor:
    return size - 1 if max_offset is None else tf.minimum(size - 1, max_offset)


@tf.function(autograph=False)
def _differentiable(maps: tf.Tensor, max_offset: int | None) -> tf.Tensor:
    @tf.custom_gradient
    def correlate(maps: tf.Tensor) -> tuple[tf.Tensor, Callable]:
        values, offsets = _search(maps, max_offset)
        return values, lambda upstream: _gradient(maps, offsets, upstream)

    return correlate(maps)


def _search(maps: tf.Tensor, max_offset: int | None) -> tuple[tf.Tensor, tf.Tensor]:
    height, width, n = tf.shape(maps)[1], tf.shape(maps)[2], maps.shape[3]
    ry, rx = _reach(height, max_offset), _reach(width, max_offset)
    length = width + rx
    frequencies = tf.range(length // 2 + 1)
    angles = tf.cast(tf.range(-rx, rx + 1)[:, None] * frequencies, tf.float64)
    angles *= 6.283185307179586 / tf.cast(length, tf.float64)
    weights = tf.where(2 * frequencies % length == 0, 1, 2) / length
    table = tf.cast(tf.concat([tf.cos(angles) * weights, -tf.sin(angles) * weights], 1), maps.dtype)

    def one(image: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        rows = tf.pad(tf.transpose(image, [0, 2, 1]), [[0, 0], [0, 0], [0, rx]])
        spectra = tf.transpose(tf.signal.rfft(rows), [2, 0, 1])
        real, imag = tf.math.real(spectra), tf.math.imag(spectra)
        left = tf.tile(tf.stack([real, imag], 2), [2, 1, 1, 1])
        left = tf.reshape(left, [-1, 2 * height, n])
        right = tf.concat([tf.stack([real, imag], 2), tf.stack([imag, -real], 2)], 0)
        right = tf.pad(tf.reshape(right, [-1, 2 * height, n]), [[0, 0], [0, 2 * ry], [0, 0]])

        def row(dy: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            shifted = tf.slice(right, [0, 2 * dy, 0], tf.shape(left))
            cross = tf.reshape(tf.matmul(left, shifted, transpose_a=True), [-1, n * n])
            responses = table @ cross
            return tf.reduce_max(responses, 0), tf.argmax(responses, 0, tf.int32)

        peaks, where = tf.map_fn(row, tf.range(ry + 1), fn_output_signature=(maps.dtype, tf.int32))
        dy = tf.argmax(peaks, 0, tf.int32)
        dx = tf.gather(tf.transpose(where), dy, batch_dims=1) - rx
        values = tf.reshape(tf.reduce_max(peaks, 0), [n, n])
        offsets = tf.reshape(tf.stack([dy, dx], -1), [n, n, 2])
        upper = tf.range(n)[:, None] <= tf.range(n)
        keep = tf.where(upper, values >= tf.transpose(values), values > tf.transpose(values))
        offsets = tf.where(keep[..., None], offsets, -tf.transpose(offsets, [1, 0, 2]))
        return tf.maximum(values, tf.transpose(values)), offsets

    return tf.map_fn(one, maps, fn_output_signature=(maps.dtype, tf.int32), parallel_iterations=2)


def _gradient(maps: tf.Tensor, offsets: tf.Tensor, upstream: tf.Tensor) -> tf.Tensor:
    height, width, n = tf.shape(maps)[1], tf.shape(maps)[2], maps.shape[3]

    def one(arguments: tuple[tf.Tensor, ...]) -> tf.Tensor:
        image, offset, weights = arguments
        padded = tf.pad(image, [[height - 1] * 2, [width - 1] * 2, [0, 0]])
        columns = tf.range(2 * width - 1)[:, None] + tf.range(width)
        rows = tf.reshape(
            tf.transpose(tf.gather(padded, columns, axis=1), [3, 1, 0, 2]), [-1, width]
        )
        start = (tf.range(n) * (2 * width - 1) + offset[..., 1] + width - 1) * (3 * height - 2)
        index = (start + offset[..., 0] + height - 1)[..., None] + tf.range(height)
        windows = tf.reshape(tf.gather(rows, index), [n, n, -1])
        summed = tf.matmul((weights + tf.transpose(weights))[:, None], windows)
        return tf.reshape(tf.transpose(summed[:, 0]), tf.shape(image))

    return tf.map_fn(
        one, (maps, offsets, upstream), fn_output_signature=maps.dtype, parallel_iterations=2
    )
