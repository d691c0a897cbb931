import keras
import numpy as np

from keras_cooc.layers import ClassAttention


def attention_pair(tokens):
    keras.utils.set_random_seed(0)
    full = keras.layers.MultiHeadAttention(2, 4, bias_initializer="random_normal")
    normed = keras.layers.LayerNormalization(epsilon=1e-6)(tokens)
    scores = full(normed, normed, return_attention_scores=True)[1].numpy()[:, :, 0, 1:].mean(1)
    layer = ClassAttention(heads=2)
    layer.build(tokens.shape)
    layer.query_kernel.assign(full.query_dense.kernel)
    layer.query_bias.assign(full.query_dense.bias)
    layer.key_kernel.assign(full.key_dense.kernel)
    return layer(tokens).numpy().reshape(len(tokens), -1), scores


def test_equals_the_first_row_of_keras_attention():
    ours, full = attention_pair(np.random.default_rng(0).normal(size=(3, 10, 8)).astype("float32"))
    np.testing.assert_allclose(ours, full / full.mean(1, keepdims=True), rtol=1e-4)


def test_very_long_tokens_get_no_attention():
    tokens = np.random.default_rng(0).normal(size=(1, 17, 8)).astype("float32")
    tokens[0, 5] *= 30
    ours, _ = attention_pair(tokens)
    assert np.flatnonzero(ours[0] == 0).tolist() == [4]
