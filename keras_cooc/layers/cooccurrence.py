"""The co-occurrence layer of Shih et al. (CVPR 2017)."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import keras
import tensorflow as tf

from keras_cooc.errors import SettingsError
from keras_cooc.layers.correlation import max_correlation

Shape = tuple[int | None, ...]


@keras.saving.register_keras_serializable(package="keras_cooc")
class CoOccurrence(keras.layers.Layer):
    """How strongly each pair of feature maps fires together, at its best relative offset.

    Output `i * n + j` is the largest, over the offsets `o` at which the maps overlap, of
    `sum(maps[p, i] * maps[p + o, j] for p in positions)`. The layer has no weights.

    Given a list of two sets of maps, it pairs each of the first `n` with each of the other `m`.

    Args:
        max_offset: Search only offsets of at most this many rows and columns. `None` searches
            all of them, and 0 is bilinear pooling.
        data_format: `"channels_last"` or `"channels_first"`. Defaults to
            `keras.config.image_data_format()`.

    Input shape:
        `(batch, height, width, n)`, or `(batch, n, height, width)` with `"channels_first"`; or
        a list of two such, which differ only in their channels.

    Output shape:
        `(batch, n * n)`, or `(batch, n * m)` for two sets.

    Example:

    >>> CoOccurrence()(keras.ops.ones((2, 7, 5, 8))).shape
    TensorShape([2, 64])
    >>> CoOccurrence()([keras.ops.ones((2, 7, 5, 8)), keras.ops.ones((2, 7, 5, 3))]).shape
    TensorShape([2, 24])
    """

    def __init__(
        self, max_offset: int | None = None, data_format: str | None = None, **kwargs: Any
    ) -> None:
        if keras.backend.backend() != "tensorflow":
            raise SettingsError(
                "The co-occurrence layers need Keras's TensorFlow backend, but the backend is "
                f"{keras.backend.backend()!r}. Set KERAS_BACKEND=tensorflow before importing Keras."
            )
        if max_offset is not None and (not isinstance(max_offset, Integral) or max_offset < 0):
            raise SettingsError(
                f"`max_offset` must be None or an integer of at least 0. Received: {max_offset!r}"
            )
        if data_format not in (None, "channels_last", "channels_first"):
            raise SettingsError(
                '`data_format` must be "channels_last" or "channels_first". '
                f"Received: {data_format!r}"
            )
        super().__init__(**kwargs)
        self.max_offset = None if max_offset is None else int(max_offset)
        self.data_format = data_format or keras.config.image_data_format()
        self._channel_axis = 1 if self.data_format == "channels_first" else 3

    def build(self, input_shape: Shape | Sequence[Shape]) -> None:
        shapes = _each_shape(input_shape)
        if len(shapes) > 2 or any(len(x) != 4 or x[self._channel_axis] is None for x in shapes):
            raise ValueError(
                "Expected one or two batches of feature maps, of rank 4 and with a known number "
                f"of channels on axis {self._channel_axis}. Received shape: {input_shape}"
            )
        for axis, sizes in enumerate(zip(*shapes, strict=True)):
            if axis != self._channel_axis and len(set(sizes) - {None}) > 1:
                raise ValueError(
                    "Both sets of maps must have the same batch size, height and width. "
                    f"Received shapes: {input_shape}"
                )
        axis = self._channel_axis
        self.input_spec = [keras.InputSpec(ndim=4, axes={axis: shape[axis]}) for shape in shapes]

    def call(self, inputs: tf.Tensor | Sequence[tf.Tensor]) -> tf.Tensor:
        sets = [tf.cast(maps, self.compute_dtype) for maps in tf.nest.flatten(inputs)]
        if self.data_format == "channels_first":
            sets = [tf.transpose(maps, [0, 2, 3, 1]) for maps in sets]
        if self.max_offset == 0:
            values = _bilinear(sets[0], sets[-1])
        else:
            # The pairs across two sets are one corner of all pairs of their maps.
            values = max_correlation(tf.concat(sets, 3), self.max_offset)
            values = values[:, : sets[0].shape[3], -sets[-1].shape[3] :]
        return tf.reshape(values, [-1, sets[0].shape[3] * sets[-1].shape[3]])

    def compute_output_shape(self, input_shape: Shape | Sequence[Shape]) -> Shape:
        shapes = _each_shape(input_shape)
        n, m = shapes[0][self._channel_axis], shapes[-1][self._channel_axis]
        return shapes[0][0], n and m and n * m

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {
            "max_offset": self.max_offset,
            "data_format": self.data_format,
        }


def _each_shape(input_shape: Any) -> list[Shape]:
    several = len(input_shape) and not isinstance(input_shape[0], Integral | None)
    return [tuple(shape) for shape in (input_shape if several else [input_shape])]


def _bilinear(first: tf.Tensor, second: tf.Tensor) -> tf.Tensor:
    """Correlate at offset zero alone, where there is nothing to search for."""
    batch, height, width, _ = keras.ops.shape(first)
    precision = tf.float64 if first.dtype == tf.float64 else tf.float32
    cells = [
        tf.reshape(tf.cast(maps, precision), [batch, height * width, maps.shape[3]])
        for maps in (first, second)
    ]
    return tf.cast(tf.matmul(*cells, transpose_a=True), first.dtype)
