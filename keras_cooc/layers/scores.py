"""From an embedding to class scores, and from scores to a decision."""

from typing import Any

import keras
import tensorflow as tf


@keras.saving.register_keras_serializable(package="keras_cooc")
class CosineScores(keras.layers.Layer):
    """Score embeddings (batch, d) by their cosine with each class, after whitening.

    Whitening subtracts `centre` and scales each of the `rank` orthonormal `axes` by its gain.
    `directions` (d, classes) holds a vector for each class, in the whitened space: of unit
    length for a class of the usual size, and longer for one with fewer photos.
    """

    def __init__(self, classes: int, rank: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.classes = classes
        self.rank = rank

    def build(self, input_shape: tuple) -> None:
        size = input_shape[-1]
        self.centre = self.add_weight((size,), "zeros", trainable=False, name="centre")
        self.axes = self.add_weight((size, self.rank), "zeros", trainable=False, name="axes")
        self.gains = self.add_weight((self.rank,), "ones", trainable=False, name="gains")
        self.directions = self.add_weight((size, self.classes), "zeros", name="directions")

    def whiten(self, embeddings: tf.Tensor) -> tf.Tensor:
        """Return the whitened embeddings, at unit length."""
        centred = embeddings - self.centre
        change = tf.matmul((centred @ self.axes) * (self.gains - 1), self.axes, transpose_b=True)
        return tf.math.l2_normalize(centred + change, axis=-1)

    def call(self, embeddings: tf.Tensor) -> tf.Tensor:
        return self.whiten(embeddings) @ self.directions

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        return (input_shape[0], self.classes)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "classes": self.classes, "rank": self.rank}


@keras.saving.register_keras_serializable(package="keras_cooc")
class Decision(keras.layers.Layer):
    """Map scores (batch, classes) to `probabilities`, and to `doubtful` (batch,), which is 0 or 1.

    Args:
        scale: The inverse temperature of the softmax.
        typical: For each class, the best score of the photos that it wins; positive.
        threshold: A photo whose `confidence` is below this is doubtful. With None, none is.
    """

    # A stranger fits no class as well as its members do, and often fits two about equally.
    RUNNER_UP = 0.4

    def __init__(
        self, scale: float, typical: list[float], threshold: float | None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.scale = scale
        self.typical = tuple(typical)
        self.threshold = threshold

    def confidence(self, scores: tf.Tensor) -> tf.Tensor:
        """Return how well each photo fits its best class, beside that class's own photos."""
        best, classes = tf.math.top_k(scores - tf.reduce_mean(scores, 1, keepdims=True), 2)
        typical = tf.gather(tf.constant(self.typical, best.dtype), classes[:, 0])
        return (best[:, 0] - self.RUNNER_UP * best[:, 1]) / typical

    def call(self, scores: tf.Tensor) -> dict[str, tf.Tensor]:
        threshold = float("-inf") if self.threshold is None else self.threshold
        return {
            "probabilities": tf.nn.softmax(self.scale * scores),
            "doubtful": tf.cast(self.confidence(scores) < threshold, scores.dtype),
        }

    def compute_output_shape(self, input_shape: tuple) -> dict[str, tuple]:
        return {"probabilities": input_shape, "doubtful": input_shape[:1]}

    def get_config(self) -> dict[str, Any]:
        own = {"scale": self.scale, "typical": list(self.typical), "threshold": self.threshold}
        return {**super().get_config(), **own}
