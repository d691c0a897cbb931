"""VGG16 and the ResNets."""

import re
from collections.abc import Callable

import keras
import numpy as np
import safetensors

from keras_cooc.backbones.backbone import Backbone, finer_steps
from keras_cooc.backbones.resnet import residual_blocks
from keras_cooc.backbones.weights import Weights, normalised
from keras_cooc.layers import Zoom
from keras_cooc.settings import View
from keras_cooc.settings.backbones import Normalisation
from keras_cooc.system.process import random_state_kept


def vgg16(view: View, weights: Weights) -> Backbone:
    """Tap the last convolutions, after their ReLU."""
    if weights.for_keras:
        network = _application(keras.applications.VGG16, weights, needs_top=view.fc6)
    else:
        with random_state_kept():
            network = keras.applications.VGG16(include_top=view.fc6, weights=None)
        _load_timm_vgg16(network, weights)

    # With its dense layers the network takes 224 pixels only, so chain its layers anew.
    tensors = [keras.Input((view.image_size, view.image_size, 3))]
    steps = []
    for layer in network.layers[1 : network.layers.index(network.get_layer("block5_pool"))]:
        tensors.append(layer(tensors[-1]))
        if isinstance(layer, keras.layers.Conv2D):
            steps.append(tensors[-1])

    pooled = None
    if view.fc6:
        # Averaging down to the 7×7 that fc6 expects spares a second pass at 224 pixels.
        grid = network.get_layer("block5_pool")(steps[-1])
        grid = keras.layers.AveragePooling2D(view.image_size // 224)(grid)
        pooled = network.get_layer("fc1")(keras.layers.Flatten()(grid))
    backbone = _cut(view, tensors[0], steps, weights.normalisation, pooled)
    backbone.fc7 = network.get_layer("fc2") if view.fc6 else None
    return backbone


def resnet(view: View, weights: Weights) -> Backbone:
    """Tap the last residual blocks of one of timm's networks, or of Keras's ResNet152."""
    if weights.for_keras:
        network = _application(keras.applications.ResNet152, weights, needs_top=False)
        blocks = [layer.output for layer in network.layers if layer.name.endswith("_out")]
        return _cut(view, network.input, blocks, weights.normalisation)
    if not re.fullmatch(r"resnet\d+", weights.config.get("architecture", "")):
        raise ValueError("it is not one of timm's plain ResNets")
    start = keras.Input((view.image_size, view.image_size, 3))
    return _cut(view, start, residual_blocks(start, weights.arrays()), weights.normalisation)


def _cut(
    view: View,
    start: keras.KerasTensor,
    steps: list[keras.KerasTensor],
    normalisation: Normalisation,
    pooled: keras.KerasTensor | None = None,
) -> Backbone:
    """Split the graph from `start` through `steps` below the last `view.taps` of them."""
    below, *taps = steps[-view.taps - 1 :]
    pixels = keras.Input((view.image_size, view.image_size, 3))
    shapes = keras.Model(start, steps).compute_output_shape(pixels.shape)
    *sides, grid = (shape[1] for shape in shapes)
    levels = {
        name: steps[at] for name, at in finer_steps(sides[: len(steps) - view.taps], grid).items()
    }
    lower = keras.Model(start, [below, *levels.values()], name="lower")
    lowest, *maps = lower(normalised(pixels, normalisation))
    outputs = {name: Zoom(grid)(x) for name, x in zip(levels, maps, strict=True)}
    trunk = keras.Model(pixels, {"below": lowest, **outputs}, name="trunk")

    if pooled is None:
        pooled = keras.layers.GlobalAveragePooling2D()(taps[-1])
    outputs = {f"map_{index}": tap for index, tap in enumerate(taps)}
    top = keras.Model(below, {**outputs, "pooled": pooled}, name="top")
    tapped = [layer.name for layer in top.layers if isinstance(layer, keras.layers.Conv2D)]
    return Backbone(trunk, top, tapped)


@random_state_kept()
def _application(
    constructor: Callable[..., keras.Model], weights: Weights, needs_top: bool
) -> keras.Model:
    if weights.path is None:
        return constructor(include_top=needs_top, weights="imagenet")
    # Keras publishes each network's file with and without the dense layers, and loads it only
    # into the matching network.
    try:
        return constructor(include_top=needs_top, weights=str(weights.path))
    except ValueError:
        if needs_top:
            raise
        return constructor(include_top=True, weights=str(weights.path))


def _load_timm_vgg16(network: keras.Model, weights: Weights) -> None:
    convolutions = (0, 2, 5, 7, 10, 12, 14, 17, 19, 21, 24, 26, 28)
    names = [*(f"features.{index}" for index in convolutions), "pre_logits.fc1", "pre_logits.fc2"]
    layers = [layer for layer in network.layers if layer.weights]
    with safetensors.safe_open(str(weights.path), "numpy") as tensors:
        for layer, name in zip(layers, names, strict=False):
            kernel = np.transpose(tensors.get_tensor(f"{name}.weight"), (2, 3, 1, 0))
            layer.set_weights(
                [kernel.reshape(layer.kernel.shape), tensors.get_tensor(f"{name}.bias")]
            )
