"""The co-occurrence layer with what the paper puts before and after it."""

import math
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_cooc.errors import SettingsError
from keras_cooc.layers.cooccurrence import CoOccurrence, Shape

# Bounds the slope of the square root near zero; the value is the paper's authors'.
_ROOT_EPSILON = 1e-8
_CONVOLUTION_ARGUMENTS = (
    "activation",
    "use_bias",
    "data_format",
    "kernel_initializer",
    "bias_initializer",
    "kernel_regularizer",
    "bias_regularizer",
)


@keras.saving.register_keras_serializable(package="keras_cooc")
class CoOccurrenceBlock(keras.layers.Layer):
    """1×1 convolution, Gaussian smoothing, co-occurrence, signed square root and L2 norm.

    Args:
        filters: How many maps the convolution makes.
        max_offset: Search only offsets of at most this many rows and columns. `None` searches
            all of them, and 0 is bilinear pooling.
        smoothing: The Gaussian's standard deviation, in map cells. 0 turns smoothing off.
        activation: Applied to the convolution's output.
        use_bias: Whether the convolution has a bias.
        data_format: `"channels_last"` or `"channels_first"`. Defaults to
            `keras.config.image_data_format()`.
        kernel_initializer: Initializer of the convolution's kernel.
        bias_initializer: Initializer of its bias.
        kernel_regularizer: Regularizer of its kernel.
        bias_regularizer: Regularizer of its bias.

    Call arguments:
        inputs: `(batch, height, width, channels)`, or `(batch, channels, height, width)` with
            `"channels_first"`.
        gate: Optional `(batch, height, width)` weights, which multiply the maps between the
            activation and the smoothing.

    Output shape:
        `(batch, filters * filters)`. Each row has unit length, or is zero if its maps are.

    Example:

    >>> CoOccurrenceBlock(filters=8)(keras.ops.ones((2, 7, 5, 64))).shape
    TensorShape([2, 64])
    """

    def __init__(
        self,
        filters: int = 128,
        max_offset: int | None = None,
        smoothing: float = 0.5,
        activation: str | Callable | None = "relu",
        use_bias: bool = True,
        data_format: str | None = None,
        kernel_initializer: Any = "he_normal",
        bias_initializer: Any = "zeros",
        kernel_regularizer: Any = None,
        bias_regularizer: Any = None,
        **kwargs: Any,
    ) -> None:
        if not 0 <= smoothing < math.inf:
            raise SettingsError(
                f"`smoothing` must be a finite number of at least 0. Received: {smoothing!r}"
            )
        super().__init__(**kwargs)
        self.filters = filters
        self.smoothing = float(smoothing)
        # Sums of products overflow float16, so all after the convolution is in full precision.
        precision = "float64" if self.compute_dtype == "float64" else "float32"
        self.cooccurrence = CoOccurrence(
            max_offset, data_format, dtype=precision, name="cooccurrence"
        )
        self.max_offset = self.cooccurrence.max_offset
        self.data_format = self.cooccurrence.data_format
        self.convolution = _PointwiseConv2D(
            filters,
            kernel_size=1,
            activation=activation,
            use_bias=use_bias,
            kernel_initializer=kernel_initializer,
            bias_initializer=bias_initializer,
            kernel_regularizer=kernel_regularizer,
            bias_regularizer=bias_regularizer,
            data_format=self.data_format,
            dtype=self.dtype_policy,
            name="convolution",
        )
        self.input_spec = keras.InputSpec(ndim=4)

    def build(self, input_shape: Shape) -> None:
        self.convolution.build(input_shape)
        self.cooccurrence.build(self.convolution.compute_output_shape(input_shape))

    def maps(self, inputs: tf.Tensor, gate: tf.Tensor | None = None) -> tf.Tensor:
        """Return the `filters` maps that enter the co-occurrence, laid out as `inputs` is."""
        maps = keras.ops.cast(self.convolution(inputs), self.cooccurrence.compute_dtype)
        if gate is not None:
            axis = 1 if self.data_format == "channels_first" else 3
            maps *= keras.ops.expand_dims(keras.ops.cast(gate, maps.dtype), axis)
        if not self.smoothing:
            return maps
        kernel = np.tile(_gaussian(self.smoothing)[:, :, None, None], [self.filters, 1])
        return keras.ops.depthwise_conv(
            maps,
            kernel.astype(self.cooccurrence.compute_dtype),
            padding="same",
            data_format=self.data_format,
        )

    def call(self, inputs: tf.Tensor, gate: tf.Tensor | None = None) -> tf.Tensor:
        values = self.cooccurrence(self.maps(inputs, gate))
        return tf.cast(power_normalize(values), self.compute_dtype)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape[0], self.filters**2

    def get_config(self) -> dict[str, Any]:
        convolution = self.convolution.get_config()
        return super().get_config() | {
            "filters": self.filters,
            "max_offset": self.max_offset,
            "smoothing": self.smoothing,
            **{name: convolution[name] for name in _CONVOLUTION_ARGUMENTS},
        }


class _PointwiseConv2D(keras.layers.Conv2D):
    """A 1×1 convolution as a matrix product.

    TensorFlow's convolution fails on an empty batch and, on some CPUs, on channels first.
    """

    def convolution_op(self, inputs: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        if self.data_format == "channels_first":
            return keras.ops.einsum("bchw,cf->bfhw", inputs, kernel[0, 0])
        return tf.tensordot(inputs, kernel[0, 0], axes=1)


def power_normalize(values: tf.Tensor) -> tf.Tensor:
    """Take the signed square root, and scale each row to unit length."""
    roots = tf.sign(values) * tf.sqrt(tf.abs(values) + _ROOT_EPSILON)
    return tf.math.l2_normalize(roots, axis=-1)


def _gaussian(sigma: float) -> np.ndarray:
    """A square Gaussian kernel that sums to 1, cut at two deviations: 3×3 up to σ=0.5."""
    radius = math.ceil(2 * sigma)
    taps = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    return np.outer(taps, taps) / taps.sum() ** 2
