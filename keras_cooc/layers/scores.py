"""From an embedding to class scores, and from scores to a decision."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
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
class DescriptorScores(CosineScores):
    """One descriptor's term in a sum of scores: the class's mean, its nearest photo, and a bias.

    `directions` are of unit length here. A training photo is kept as its class's mean, times its
    `ratios`, plus its `deviations` along the axes; that is a sixteenth of its size.

    Args:
        classes: How many there are.
        rank: How many axes there are.
        exemplars: For each class, how many of its photos are kept; or empty, for none at all.
    """

    def __init__(
        self, classes: int, rank: int, exemplars: Sequence[int] = (), **kwargs: Any
    ) -> None:
        super().__init__(classes, rank, **kwargs)
        self.exemplars = tuple(exemplars)

    def build(self, input_shape: tuple) -> None:
        super().build(input_shape)

        def add(name: str, *shape: int) -> keras.Variable:
            return self.add_weight(shape, "zeros", trainable=False, name=name)

        self.mean_weights = add("mean_weights", self.classes)
        self.biases = add("biases", self.classes)
        if self.exemplars:
            self.nearest_weights = add("nearest_weights", self.classes)
            self.ratios = add("ratios", sum(self.exemplars))
            self.deviations = add("deviations", self.rank, sum(self.exemplars))

    def call(self, embeddings: tf.Tensor) -> tf.Tensor:
        whitened = self.whiten(embeddings)
        cosines = whitened @ self.directions
        scores = cosines * self.mean_weights + self.biases
        if not self.exemplars:
            return scores
        counts = np.array(self.exemplars)
        of_means = tf.gather(cosines, np.arange(self.classes).repeat(counts), axis=1)
        of_photos = of_means * self.ratios + whitened @ self.axes @ self.deviations
        # Each class's photos in a row, filled up with its last.
        rows = np.minimum(np.arange(counts.max()), counts[:, None] - 1)
        rows += (counts.cumsum() - counts)[:, None]
        return scores + tf.reduce_max(tf.gather(of_photos, rows, axis=1), 2) * self.nearest_weights

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "exemplars": list(self.exemplars)}


@keras.saving.register_keras_serializable(package="keras_cooc")
class Decision(keras.layers.Layer):
    """Map scores (batch, classes) to `probabilities`, and to two flags (batch,), each 0 or 1.

    A photo is `unknown` if it fits even its best class badly. It is `doubtful` if it is unknown, or
    could be of either of two classes.

    Args:
        scale: The inverse temperature of the softmax.
        typical: For each class, the best score of the photos that it wins; positive.
        threshold: A photo whose `confidence` is below this is doubtful. With None, none is.
        least_probability: So is one whose likeliest class is less probable than this.
    """

    # A stranger fits no class as well as its members do, and often fits two about equally.
    RUNNER_UP = 0.4

    def __init__(
        self,
        scale: float,
        typical: list[float],
        threshold: float | None,
        least_probability: float = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.scale = scale
        self.typical = tuple(typical)
        self.threshold = threshold
        self.least_probability = least_probability

    def confidence(self, scores: tf.Tensor) -> tf.Tensor:
        """Return how well each photo fits its best class, beside that class's own photos."""
        best, classes = tf.math.top_k(scores - tf.reduce_mean(scores, 1, keepdims=True), 2)
        typical = tf.gather(tf.constant(self.typical, best.dtype), classes[:, 0])
        return (best[:, 0] - self.RUNNER_UP * best[:, 1]) / typical

    def call(self, scores: tf.Tensor) -> dict[str, tf.Tensor]:
        threshold = float("-inf") if self.threshold is None else self.threshold
        probabilities = tf.nn.softmax(self.scale * scores)
        unknown = self.confidence(scores) < threshold
        doubtful = unknown | (tf.reduce_max(probabilities, 1) < self.least_probability)
        return {
            "probabilities": probabilities,
            "doubtful": tf.cast(doubtful, scores.dtype),
            "unknown": tf.cast(unknown, scores.dtype),
        }

    def compute_output_shape(self, input_shape: tuple) -> dict[str, tuple]:
        flag = input_shape[:1]
        return {"probabilities": input_shape, "doubtful": flag, "unknown": flag}

    def get_config(self) -> dict[str, Any]:
        names = ("scale", "typical", "threshold", "least_probability")
        return {**super().get_config(), **{name: getattr(self, name) for name in names}}


def reason_for(doubtful: object, unknown: object) -> str | None:
    """Put one photo's two flags into a word."""
    if not doubtful:
        return None
    return "unknown" if unknown else "ambiguous"
