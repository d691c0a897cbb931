"""A vision transformer, in the fewest operations that can express a pretrained one.

Every gain and scale is folded into the nearest matrix, by `backbones/checkpoints.py`, and
tokens go through the matrices as plain rows. TensorFlow then fuses each product with its bias and
activation.
"""

import math
from typing import Any

import keras
import tensorflow as tf

EPSILON = 1e-6


@keras.saving.register_keras_serializable(package="keras_cooc")
class Tokens(keras.layers.Layer):
    """Map embedded patches (batch, h, w, width) to tokens (batch, leading + h * w, width).

    Each token gets its row of a table of positions.

    Args:
        leading: How many rows of the table are tokens of their own: a class token, then registers.
    """

    def __init__(self, leading: int = 1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.leading = leading

    def build(self, input_shape: tuple) -> None:
        shape = self.compute_output_shape(input_shape)[1:]
        self.positions = self.add_weight(shape, "zeros", name="positions")

    def call(self, patches: tf.Tensor) -> tf.Tensor:
        count, width = self.positions.shape
        tokens = tf.reshape(patches, [-1, count - self.leading, width])
        return tf.pad(tokens, [[0, 0], [self.leading, 0], [0, 0]]) + self.positions

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        batch, rows, columns, width = input_shape
        return (batch, self.leading + rows * columns, width)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "leading": self.leading}


@keras.saving.register_keras_serializable(package="keras_cooc")
class TransformerBlock(keras.layers.Layer):
    """Self-attention and then a GELU perceptron, each added to tokens (batch, count, width).

    Under a mixed policy only those two are in low precision. The tokens' own sums, which run
    through the whole network, keep theirs.

    Args:
        heads: How many attention heads share the width.
        hidden: The width inside the perceptron.
        approximate: Whether the GELU is the approximation by tanh.
    """

    def __init__(self, heads: int, hidden: int, approximate: bool = False, **kwargs: Any) -> None:
        super().__init__(autocast=False, **kwargs)
        self.heads, self.hidden, self.approximate = heads, hidden, approximate

    def build(self, input_shape: tuple) -> None:
        width = input_shape[-1]
        self.qkv_kernel, self.qkv_bias = self._add_dense("qkv", width, 3 * width)
        self.out_kernel, self.out_bias = self._add_dense("out", width, width)
        self.up_kernel, self.up_bias = self._add_dense("up", width, self.hidden)
        self.down_kernel, self.down_bias = self._add_dense("down", self.hidden, width)

    def _add_dense(self, name: str, inputs: int, outputs: int) -> tuple[keras.Variable, ...]:
        return (
            self.add_weight((inputs, outputs), "zeros", name=f"{name}_kernel"),
            self.add_weight((outputs,), "zeros", name=f"{name}_bias"),
        )

    def call(self, tokens: tf.Tensor) -> tf.Tensor:
        _, count, width = tokens.shape
        rows = tf.reshape(tokens, [-1, width])

        qkv = self._dense(_normalize(rows), self.qkv_kernel, self.qkv_bias)
        qkv = tf.reshape(qkv, [-1, count, 3, self.heads, width // self.heads])
        queries, keys, values = tf.unstack(tf.transpose(qkv, [2, 0, 3, 1, 4]))
        mixed = tf.nn.softmax(tf.matmul(queries, keys, transpose_b=True)) @ values
        mixed = tf.reshape(tf.transpose(mixed, [0, 2, 1, 3]), [-1, width])
        rows += tf.cast(self._dense(mixed, self.out_kernel, self.out_bias), rows.dtype)

        hidden = self._dense(_normalize(rows), self.up_kernel, self.up_bias)
        hidden = tf.nn.gelu(hidden, self.approximate)
        rows += tf.cast(self._dense(hidden, self.down_kernel, self.down_bias), rows.dtype)
        return tf.reshape(rows, [-1, count, width])

    def _dense(self, rows: tf.Tensor, kernel: keras.Variable, bias: keras.Variable) -> tf.Tensor:
        rows, kernel, bias = (tf.cast(x, self.compute_dtype) for x in (rows, kernel, bias))
        return tf.nn.bias_add(rows @ kernel, bias)

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        own = {"heads": self.heads, "hidden": self.hidden, "approximate": self.approximate}
        return {**super().get_config(), **own}


@keras.saving.register_keras_serializable(package="keras_cooc")
class ClassAttention(keras.layers.Layer):
    """Map tokens (batch, leading + side², width) to the first one's attention (batch, side, side).

    The result is the mean over the heads, scaled to a mean of 1 over the patches.
    """

    def __init__(self, heads: int, leading: int = 1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.heads, self.leading = heads, leading

    @classmethod
    def of(cls, block: TransformerBlock, leading: int = 1) -> "ClassAttention":
        """Return the layer that shows how `block` attends, given the same tokens."""
        query, key, _ = tf.split(block.qkv_kernel, 3, axis=1)
        layer = cls(block.heads, leading)
        layer.build((None, None, query.shape[0]))
        sources = (query, block.qkv_bias[: query.shape[1]], key)
        for weight, source in zip(layer.weights, sources, strict=True):
            weight.assign(tf.reshape(source, weight.shape))
        return layer

    def build(self, input_shape: tuple) -> None:
        width = input_shape[-1]
        shape = (width, self.heads, width // self.heads)
        self.query_kernel = self.add_weight(shape, "zeros", name="query_kernel")
        self.query_bias = self.add_weight(shape[1:], "zeros", name="query_bias")
        self.key_kernel = self.add_weight(shape, "zeros", name="key_kernel")

    def call(self, tokens: tf.Tensor) -> tf.Tensor:
        normed = _normalize(tokens)
        query = tf.einsum("bw,whd->bhd", normed[:, 0], self.query_kernel) + self.query_bias
        # With one query it is cheaper to project that back than to compute every key. The keys'
        # bias adds the same to each logit, so the softmax drops it.
        probe = tf.einsum("bhd,whd->bhw", query, self.key_kernel)
        shares = tf.nn.softmax(tf.matmul(probe, normed, transpose_b=True))
        patches = tf.reduce_mean(shares[:, :, self.leading :], axis=1)
        patches *= _ordinary(tokens[:, self.leading :])
        patches /= tf.reduce_mean(patches, axis=1, keepdims=True)
        return tf.reshape(patches, (-1, *self.compute_output_shape(tokens.shape)[1:]))

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        side = math.isqrt(input_shape[1] - self.leading)
        return (input_shape[0], side, side)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "heads": self.heads, "leading": self.leading}


@keras.saving.register_keras_serializable(package="keras_cooc")
class AttentionPooling(keras.layers.Layer):
    """Map tokens (batch, count, width) to what one fixed query attends to, (batch, width).

    The query is folded into the keys, and the tokens are pooled before they become values.
    """

    def __init__(self, heads: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.heads = heads

    def build(self, input_shape: tuple) -> None:
        width = input_shape[-1]
        self.probes = self.add_weight((self.heads, width), "zeros", name="probes")
        shape = (self.heads, width // self.heads, width)
        self.value_kernel = self.add_weight(shape, "zeros", name="value_kernel")

    def call(self, tokens: tf.Tensor) -> tf.Tensor:
        pooled = tf.nn.softmax(tf.einsum("bnw,hw->bhn", tokens, self.probes)) @ tokens
        values = tf.einsum("bhw,hdw->bhd", pooled, self.value_kernel)
        return tf.reshape(values, [-1, tokens.shape[-1]])

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        return (input_shape[0], input_shape[-1])

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "heads": self.heads}


def _normalize(tokens: tf.Tensor) -> tf.Tensor:
    """Scale each token to a mean square of 1, which is layer normalisation if its mean is 0."""
    return tokens * tf.math.rsqrt(tf.reduce_mean(tf.square(tokens), -1, keepdims=True) + EPSILON)


def _ordinary(tokens: tf.Tensor) -> tf.Tensor:
    """Weigh each token from 1, up to twice the typical length, down to 0 from three times.

    Larger transformers use a few background tokens as scratch space. These grow very long, and
    draw up to half of the attention.
    """
    log_lengths = tf.math.log(tf.reduce_sum(tf.square(tokens), -1) + 1e-12) / 2
    ratios = tf.exp(log_lengths - tf.reduce_mean(log_lengths, 1, keepdims=True))
    return tf.clip_by_value(3 - ratios, 0, 1)
