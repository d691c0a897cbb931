"""VGG16's fc6, or a layer in its place, on any window of `pool5`, the map below it."""

import keras
import numpy as np

from keras_cooc.backbones import Backbone, map_names

# fc6 takes this many cells each way.
SIDE = 7


def network(backbone: Backbone) -> keras.Model:
    """Return the model from pixels to `pool5`, and to fc6 as `pooled`.

    fc6 is a part of its own here, so a classifier that needs only `pool5` saves 400 MB.
    """
    top = backbone.top
    last = top.output[map_names(top.output)[-1]]
    pixels = keras.Input(backbone.trunk.input.shape[1:], name="pixels")
    maps = keras.Model(top.input, last, name="maps")(backbone.trunk(pixels)["below"])
    pooled = keras.Model(last, top.output["pooled"], name="fc6")(maps)
    outputs = {"pool5": keras.layers.MaxPooling2D(2)(maps), "pooled": pooled}
    return keras.Model(pixels, outputs, name="backbone")


def whole_photo(pool5: keras.KerasTensor) -> keras.KerasTensor:
    """Return fc6's input for the whole photo."""
    return keras.layers.Flatten()(keras.layers.AveragePooling2D(pool5.shape[1] // SIDE)(pool5))


def on_windows(
    pool5: keras.KerasTensor,
    cells: int,
    kernel: np.ndarray,
    bias: np.ndarray,
    activation: str | None = None,
) -> keras.KerasTensor:
    """Resample each window of `cells` × `cells` to 7 × 7 by area, and apply a dense layer to it.

    Both steps are linear, so together they are one convolution, with (cells / 7)² of the work.
    """
    taps = np.eye(cells, dtype=np.float32).repeat(SIDE, 1).reshape(cells, SIDE, cells).mean(2)
    folded = taps @ (taps @ kernel.reshape(SIDE, -1)).reshape(cells, SIDE, -1)
    layer = keras.layers.Conv2D(len(bias), cells, activation=activation, kernel_initializer="zeros")
    windows = layer(pool5)
    layer.set_weights([folded.reshape(layer.kernel.shape), bias])
    return windows
