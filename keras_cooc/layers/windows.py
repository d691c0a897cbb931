"""Finding the subject of a photo, and looking closer at it.

A window is (top, left, bottom, right), as fractions of the photo's height and width.
"""

from typing import Any

import keras
import tensorflow as tf

WHOLE_PHOTO = (0.0, 0.0, 1.0, 1.0)


@keras.saving.register_keras_serializable(package="keras_cooc")
class SubjectWindow(keras.layers.Layer):
    """Map attention (batch, h, w) with mean 1 to the window (batch, 4) that holds the subject.

    The window is a smooth function of the attention, so that two encodings of one photo get
    nearly the same one. It slides inwards at the photo's edge, and is the whole photo when
    nothing stands out.

    Args:
        spread: Half of each side, in standard deviations of the above-average attention.
        least: The shortest side, as a fraction of the photo's.
    """

    def __init__(self, spread: float = 2.0, least: float = 0.25, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.spread = spread
        self.least = least

    def call(self, attention: tf.Tensor) -> tf.Tensor:
        # The root lets a bird's body count beside its head; the constant bounds the root's slope.
        weights = tf.sqrt(tf.nn.relu(attention - 1.0) + 0.04) - 0.2 + 1e-6
        weights /= tf.reduce_sum(weights, [1, 2], keepdims=True)
        top, bottom = self._span(tf.reduce_sum(weights, 2))
        left, right = self._span(tf.reduce_sum(weights, 1))
        return tf.stack([top, left, bottom, right], axis=1)

    def _span(self, weights: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        cells = weights.shape[1]
        places = (tf.range(cells, dtype=weights.dtype) + 0.5) / cells
        centre = tf.reduce_sum(weights * places, 1)
        variance = tf.reduce_sum(weights * (places - centre[:, None]) ** 2, 1) + 1 / (12 * cells**2)
        half = tf.clip_by_value(self.spread * tf.sqrt(variance), self.least / 2, 0.5)
        centre = tf.minimum(tf.maximum(centre, half), 1 - half)
        return centre - half, centre + half

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        return (input_shape[0], 4)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "spread": self.spread, "least": self.least}


@keras.saving.register_keras_serializable(package="keras_cooc")
class Zoom(keras.layers.Layer):
    """Resample a window of each image (batch, h, w, c) to (batch, size, size, c).

    This is antialiased bicubic resampling, written as two matrix products. TensorFlow's own
    `crop_and_resize` aliases, and neither it nor `resize(antialias=True)` compiles under XLA.
    """

    def __init__(self, size: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.size = size

    def call(self, images: tf.Tensor, windows: tf.Tensor | None = None) -> tf.Tensor:
        _, height, width, channels = images.shape
        edges = tf.constant([WHOLE_PHOTO], images.dtype) if windows is None else windows
        top, left, bottom, right = tf.unstack(edges, num=4, axis=1)
        rows = self._taps(top, bottom, height) @ tf.reshape(images, [-1, height, width * channels])
        rows = tf.transpose(tf.reshape(rows, [-1, self.size, width, channels]), [0, 2, 1, 3])
        both = self._taps(left, right, width) @ tf.reshape(rows, [-1, width, self.size * channels])
        return tf.transpose(tf.reshape(both, [-1, self.size, self.size, channels]), [0, 2, 1, 3])

    def _taps(self, start: tf.Tensor, end: tf.Tensor, length: int) -> tf.Tensor:
        """Return the weights (batch, size, length) of the input's pixels in the output's."""
        step = ((end - start) * length / self.size)[:, None, None]
        outputs = tf.range(self.size, dtype=step.dtype)[:, None] + 0.5
        inputs = tf.range(length, dtype=step.dtype) + 0.5
        x = tf.abs(start[:, None, None] * length + outputs * step - inputs) / tf.maximum(step, 1.0)
        x = tf.minimum(x, 2.0)
        taps = tf.where(x < 1, (1.5 * x - 2.5) * x * x + 1, ((2.5 - 0.5 * x) * x - 4) * x + 2)
        return taps / tf.reduce_sum(taps, -1, keepdims=True)

    def compute_output_shape(
        self, images_shape: tuple, windows_shape: tuple | None = None
    ) -> tuple:
        return (images_shape[0], self.size, self.size, images_shape[3])

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "size": self.size}
