"""Telling a photo of something else from one that is hard to place."""

from typing import Any

import keras
import tensorflow as tf


@keras.saving.register_keras_serializable(package="keras_cooc")
class Familiarity(keras.layers.Layer):
    """Revise a `Decision`'s flags by a photo's cosine with the nearest of some training photos.

    Scores only compare the classes with each other, so a photo from far away can still favour one.

    Args:
        photos: How many training photos are kept.
        size: Of their vectors. A longer vector is folded to it, as by `twins.shortened`.
        source_size: Of the backbone's global vector.
        strange: Below this cosine a photo is doubtful and unknown, whatever its scores.
        familiar: From this cosine on it is not unknown, though it may be doubtful.
    """

    def __init__(
        self,
        photos: int,
        size: int,
        source_size: int,
        strange: float,
        familiar: float,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.photos, self.size, self.source_size = photos, size, source_size
        self.strange, self.familiar = strange, familiar
        self.vectors = self.add_weight((size, photos), "zeros", trainable=False, name="vectors")
        self.built = True

    def call(
        self, vectors: tf.Tensor, doubtful: tf.Tensor, unknown: tf.Tensor
    ) -> dict[str, tf.Tensor]:
        folds = -(-vectors.shape[1] // self.size)
        padded = tf.pad(vectors, [[0, 0], [0, folds * self.size - vectors.shape[1]]])
        folded = tf.reduce_sum(tf.reshape(padded, [-1, folds, self.size]), 1)
        nearest = tf.reduce_max(tf.math.l2_normalize(folded, 1) @ self.vectors, 1)
        strange = tf.cast(nearest < self.strange, doubtful.dtype)
        unknown *= tf.cast(nearest < self.familiar, doubtful.dtype)
        return {"doubtful": tf.maximum(doubtful, strange), "unknown": tf.maximum(unknown, strange)}

    def get_config(self) -> dict[str, Any]:
        names = ("photos", "size", "source_size", "strange", "familiar")
        return {**super().get_config(), **{name: getattr(self, name) for name in names}}
