import keras
import numpy as np
import tensorflow as tf

from keras_cooc.layers import EachPatch, PatchList


def test_each_patch_is_the_network_on_every_enlarged_crop():
    keras.utils.set_random_seed(0)
    square = keras.Input((12, 12, 3))
    network = keras.Model(square, keras.layers.Dense(5)(keras.layers.Flatten()(square)))
    images = np.random.default_rng(0).random((2, 12, 12, 3), np.float32)

    layer = EachPatch(network, size=4, steps=3)
    vectors = tf.function(layer, input_signature=[tf.TensorSpec([None, 12, 12, 3])])(images)

    assert vectors.shape == (2, 3, 3, 5)
    for row, column in np.ndindex(3, 3):
        crops = images[:, 4 * row : 4 * row + 4, 4 * column : 4 * column + 4]
        expected = network(tf.image.resize(crops, (12, 12)))
        np.testing.assert_allclose(vectors[:, row, column], expected, atol=1e-5)


def test_patch_list_keeps_each_photos_most_salient_patches_with_their_places():
    grid = np.arange(12, dtype=np.float32).reshape(2, 2, 3, 1)
    saliency = np.array([[0, 1, 9, 8, 2, 3], [7, 0, 0, 0, 8, 0]], np.float32).reshape(2, 2, 3, 1)
    listed = PatchList(share=1 / 3, xy=True)(grid, saliency)
    expected = [[[2, 1, -1], [3, -1, 1]], [[10, 0, 1], [6, -1, -1]]]
    np.testing.assert_array_equal(listed, expected)


def test_patch_list_keeps_at_least_one_patch():
    grid = np.arange(4, dtype=np.float32).reshape(1, 2, 2, 1)
    np.testing.assert_array_equal(PatchList(share=0.01)(grid, grid), [[[3]]])
