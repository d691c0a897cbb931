"""Descriptors of a photo from what occurs together in its cells, at offset zero.

Each layer's `pairs` says which two of its maps stand behind each value that it gives.
"""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_cooc.layers.block import power_normalize
from keras_cooc.layers.cooccurrence import CoOccurrence


@keras.saving.register_keras_serializable(package="keras_cooc")
class PartPooling(keras.layers.Layer):
    """How each part of the subject looks in this photo, beside how it usually looks.

    Maps `[parts, channels]`, (batch, h, w, n) and (batch, h, w, m), to (batch, n * m) at unit
    length. `parts` are each cell's memberships. `usual` holds each part's mean channels.

    Args:
        prior_mass: Added to each part's mass, in cells, so that an absent part gives zeros.
    """

    def __init__(self, prior_mass: float = 4.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.prior_mass = prior_mass
        self.cooccurrence = CoOccurrence(0, "channels_last", name="cooccurrence")

    def build(self, input_shape: Sequence[tuple]) -> None:
        self.cooccurrence.build(input_shape)
        shape = tuple(each[-1] for each in input_shape)
        self.usual = self.add_weight(shape, "zeros", trainable=False, name="usual")

    @property
    def pairs(self) -> np.ndarray:
        """(values, 2), with the channels numbered after the parts."""
        return np.argwhere(np.ones(self.usual.shape)) + np.array([0, self.usual.shape[0]])

    def call(self, inputs: Sequence[tf.Tensor]) -> tf.Tensor:
        parts, channels = self.usual.shape
        sums = tf.reshape(self.cooccurrence(inputs), [-1, parts, channels])
        masses = tf.reduce_sum(inputs[0], [1, 2])[:, :, None]
        deviations = (sums - masses * self.usual) / (masses + self.prior_mass)
        return tf.math.l2_normalize(tf.reshape(deviations, [-1, parts * channels]), axis=-1)

    def compute_output_shape(self, input_shape: Sequence[tuple]) -> tuple:
        return self.cooccurrence.compute_output_shape(input_shape)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "prior_mass": self.prior_mass}


@keras.saving.register_keras_serializable(package="keras_cooc")
class ChannelPooling(keras.layers.Layer):
    """Which channels fire together anywhere in the photo: its texture.

    Maps (batch, h, w, n) to each pair once, (batch, n (n + 1) / 2), power-normalised.
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.cooccurrence = CoOccurrence(0, "channels_last", name="cooccurrence")

    def build(self, input_shape: tuple) -> None:
        self.cooccurrence.build(input_shape)
        self.channels = input_shape[-1]

    @property
    def pairs(self) -> np.ndarray:
        """(values, 2)."""
        return np.transpose(np.triu_indices(self.channels))

    def call(self, channels: tf.Tensor) -> tf.Tensor:
        places = self.pairs @ np.array([self.channels, 1])
        return power_normalize(tf.gather(self.cooccurrence(channels), places, axis=1))

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        return (input_shape[0], input_shape[-1] * (input_shape[-1] + 1) // 2)
