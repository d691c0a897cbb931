"""The scoring of `keras_cooc.gmm`'s classifiers, as layers."""

from typing import Any

import keras
import tensorflow as tf

from keras_cooc.gmm import mixture, scoring, sessions


@keras.saving.register_keras_serializable(package="keras_cooc")
class Supervector(keras.layers.Layer):
    """Map descriptors (batch, patches, dim) to their mean deviation from a background model.

    The result is (batch, components, dim). The weights are named and shaped as in the estimators'
    `get_state`.

    Args:
        components: Those of the background model.
        rank: That of the session subspace whose part is taken off; 0 for none.
    """

    def __init__(self, components: int, rank: int = 0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.components = components
        self.rank = rank

    def build(self, input_shape: tuple) -> None:
        shape = (self.components, input_shape[-1])
        self.shares = self.add_weight(shape[:1], "ones", trainable=False, name="weights")
        self.means = self.add_weight(shape, "zeros", trainable=False, name="means")
        self.variances = self.add_weight(shape, "ones", trainable=False, name="variances")
        if self.rank:
            shape = (shape[0] * shape[1], self.rank)
            self.subspace = self.add_weight(shape, "zeros", trainable=False, name="subspace")

    def call(self, descriptors: tf.Tensor) -> tf.Tensor:
        ubm = mixture.Mixture(*map(tf.convert_to_tensor, (self.shares, self.means, self.variances)))
        subspace = sessions.whiten(self.subspace, ubm.variances) if self.rank else None
        return scoring.compensate(mixture.statistics(ubm, descriptors), subspace)

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        return (input_shape[0], self.components, input_shape[-1])

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "components": self.components, "rank": self.rank}


@keras.saving.register_keras_serializable(package="keras_cooc")
class LinearScores(keras.layers.Layer):
    """Score supervectors (batch, components, dim) against each class's `offsets`.

    Args:
        classes: How many there are.
        normalize: Score as if each class's offset had unit length.
    """

    def __init__(self, classes: int, normalize: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.classes = classes
        self.normalize = normalize

    def build(self, input_shape: tuple) -> None:
        shape = (self.classes, *input_shape[1:])
        self.offsets = self.add_weight(shape, "zeros", trainable=False, name="offsets")

    def call(self, supervectors: tf.Tensor) -> tf.Tensor:
        offsets = tf.convert_to_tensor(self.offsets)
        return scoring.linear_scores(supervectors, offsets, self.normalize)

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        return (input_shape[0], self.classes)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "classes": self.classes, "normalize": self.normalize}
