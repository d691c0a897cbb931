"""Dense layers from weights that were solved for."""

import keras
import numpy as np

# A dense layer's kernel and bias.
Affine = tuple[np.ndarray, np.ndarray]


def dense(affine: Affine) -> keras.layers.Dense:
    """Return a layer with the given weights."""
    layer = keras.layers.Dense(len(affine[1]), kernel_initializer="zeros")
    layer.build((None, len(affine[0])))
    layer.set_weights(affine)
    return layer
