import keras
import numpy as np
import pytest

from keras_cooc.layers import ClassAttention, TransformerBlock

HEADS, WIDTH, HIDDEN = 2, 8, 12
DEPTH = WIDTH // HEADS


def centred_tokens(*shape):
    tokens = np.random.default_rng(0).normal(size=(*shape, WIDTH)).astype("float32")
    return tokens - tokens.mean(-1, keepdims=True)


@pytest.fixture
def block():
    layer, random = TransformerBlock(HEADS, HIDDEN), np.random.default_rng(1)
    layer.build((None, None, WIDTH))
    weights = [random.normal(0, 0.4, weight.shape) for weight in layer.weights]
    for index in (2, 3, 6, 7):  # what is added to the tokens keeps their mean at 0
        weights[index] -= weights[index].mean(-1, keepdims=True)
    layer.set_weights(weights)
    return layer


def keras_block(block, tokens):
    """Return the output and the attention of the same block, made of Keras's own layers."""
    qkv, qkv_bias, out, out_bias, up, up_bias, down, down_bias = block.get_weights()
    norm = keras.layers.LayerNormalization(epsilon=1e-6)
    attention = keras.layers.MultiHeadAttention(HEADS, DEPTH)
    attention.build(tokens.shape, tokens.shape)
    weights = []
    # Keras divides the queries by the root of their depth, which the block's weights include.
    for kernel, bias, scale in zip(
        np.hsplit(qkv, 3), np.split(qkv_bias, 3), (DEPTH**0.5, 1, 1), strict=True
    ):
        weights += [scale * kernel.reshape(WIDTH, HEADS, DEPTH), scale * bias.reshape(HEADS, DEPTH)]
    attention.set_weights([*weights, out.reshape(HEADS, DEPTH, WIDTH), out_bias])
    mixed, scores = attention(norm(tokens), norm(tokens), return_attention_scores=True)
    tokens = tokens + mixed
    hidden = keras.activations.gelu(norm(tokens) @ up + up_bias)
    return (tokens + hidden @ down + down_bias).numpy(), scores.numpy()


def test_block_equals_one_of_keras_layers(block):
    tokens = centred_tokens(3, 10)
    np.testing.assert_allclose(block(tokens), keras_block(block, tokens)[0], atol=1e-4)


def test_under_a_mixed_policy_the_tokens_keep_their_precision(block):
    tokens = 1000 * centred_tokens(3, 10)
    exact = block(tokens).numpy()
    block.dtype_policy = "mixed_bfloat16"
    # Tokens in bfloat16 would be off by several units.
    assert 0 < np.abs(block(tokens).numpy() - exact).max() < 0.2


def test_class_attention_equals_the_first_row_of_keras_attention(block):
    tokens = centred_tokens(3, 10)
    tokens /= np.linalg.norm(tokens, axis=-1, keepdims=True)
    full = keras_block(block, tokens)[1][:, :, 0, 1:].mean(1)
    ours = ClassAttention.of(block)(tokens).numpy().reshape(3, -1)
    np.testing.assert_allclose(ours, full / full.mean(1, keepdims=True), rtol=1e-4)


def test_very_long_tokens_get_no_attention(block):
    tokens = centred_tokens(1, 17)
    tokens[0, 5] *= 30
    assert np.flatnonzero(ClassAttention.of(block)(tokens).numpy() == 0).tolist() == [4]
