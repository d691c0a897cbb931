"""The co-occurrence layer of Shih et al. (CVPR 2017)."""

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

    Args:
        max_offset: Search only offsets of at most this many rows and columns. `None` searches
            all of them, and 0 is bilinear pooling.
        data_format: `"channels_last"` or `"channels_first"`. Defaults to
            `keras.config.image_data_format()`.

    Input shape:
        `(batch, height, width, n)`, or `(batch, n, height, width)` with `"channels_first"`.

    Output shape:
        `(batch, n * n)`.

    Example:

    >>> CoOccurrence()(keras.ops.ones((2, 7, 5, 8))).shape
    TensorShape([2, 64])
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
        self.input_spec = keras.InputSpec(ndim=4)
        self._channel_axis = 1 if self.data_format == "channels_first" else 3

    def build(self, input_shape: Shape) -> None:
        if len(input_shape) != 4 or input_shape[self._channel_axis] is None:
            raise ValueError(
                "Expected a batch of feature maps, of rank 4 and with a known number of channels "
                f"on axis {self._channel_axis}. Received shape: {input_shape}"
            )
        axes = {self._channel_axis: input_shape[self._channel_axis]}
        self.input_spec = keras.InputSpec(ndim=4, axes=axes)

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        maps = tf.cast(inputs, self.compute_dtype)
        if self.data_format == "channels_first":
            maps = tf.transpose(maps, [0, 2, 3, 1])
        return tf.reshape(max_correlation(maps, self.max_offset), [-1, maps.shape[3] ** 2])

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        channels = input_shape[self._channel_axis]
        return input_shape[0], channels and channels**2

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {
            "max_offset": self.max_offset,
            "data_format": self.data_format,
        }
