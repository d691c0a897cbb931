"""Where a transformer's class token looks."""

import math
from typing import Any

import keras
import tensorflow as tf


def _ordinary(tokens: tf.Tensor) -> tf.Tensor:
    """Weigh each token from 1, up to twice the typical length, down to 0 from three times.

    Larger transformers use a few background tokens as scratch space. These grow very long, and
    draw up to half of the attention.
    """
    log_lengths = tf.math.log(tf.reduce_sum(tf.square(tokens), -1) + 1e-12) / 2
    ratios = tf.exp(log_lengths - tf.reduce_mean(log_lengths, 1, keepdims=True))
    return tf.clip_by_value(3 - ratios, 0, 1)


@keras.saving.register_keras_serializable(package="keras_cooc")
class ClassAttention(keras.layers.Layer):
    """Map tokens (batch, 1 + side², width) to the first one's attention (batch, side, side).

    The weights are copies of a block's first normalisation, query and key. The result is the mean
    over the heads, scaled to a mean of 1 over the patches.
    """

    def __init__(self, heads: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.heads = heads

    def build(self, input_shape: tuple) -> None:
        width = input_shape[-1]
        self.norm = keras.layers.LayerNormalization(epsilon=1e-6)
        self.norm.build(input_shape)
        shape = (width, self.heads, width // self.heads)
        self.query_kernel = self.add_weight(shape, "zeros", name="query_kernel")
        self.query_bias = self.add_weight(shape[1:], "zeros", name="query_bias")
        self.key_kernel = self.add_weight(shape, "zeros", name="key_kernel")

    def call(self, tokens: tf.Tensor) -> tf.Tensor:
        normed = self.norm(tokens)
        query = tf.einsum("bw,whd->bhd", normed[:, 0], self.query_kernel) + self.query_bias
        # With one query it is cheaper to project that back than to compute every key. The keys'
        # bias adds the same to each logit, so the softmax drops it.
        probe = tf.einsum("bhd,whd->bhw", query, self.key_kernel) / math.sqrt(query.shape[-1])
        shares = tf.nn.softmax(tf.matmul(probe, normed, transpose_b=True))
        patches = tf.reduce_mean(shares[:, :, 1:], axis=1) * _ordinary(tokens[:, 1:])
        patches /= tf.reduce_mean(patches, axis=1, keepdims=True)
        return tf.reshape(patches, (-1, *self.compute_output_shape(tokens.shape)[1:]))

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        side = math.isqrt(input_shape[1] - 1)
        return (input_shape[0], side, side)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "heads": self.heads}
