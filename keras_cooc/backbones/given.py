"""A caller's own Keras model as the backbone."""

import math
import re
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np

from keras_cooc.backbones.backbone import Backbone, finer_steps
from keras_cooc.backbones.weights import normalised
from keras_cooc.errors import SettingsError
from keras_cooc.layers import Zoom
from keras_cooc.settings import View
from keras_cooc.settings.backbones import GIVEN, Normalisation
from keras_cooc.system.process import random_state_kept

_OUTPUT = "the model's output"


@dataclass(frozen=True, eq=False)
class Given:
    """A Keras model, and the names of the layers to tap; without any, its last feature maps."""

    model: keras.Model
    taps: tuple[str, ...] = ()


def from_options(model: keras.Model, options: dict[str, Any]) -> tuple[Given, dict[str, Any]]:
    """Take the names of taps out of `fit`'s options, and put the model's name and size in."""
    options, names = {**options, "backbone": GIVEN.name + model.name}, options.get("taps")
    names = [names] if isinstance(names, str) else names
    taps = tuple(dict.fromkeys(names)) if isinstance(names, list | tuple) else ()
    if taps:
        options["taps"] = len(taps)
    side = _input_side(model)
    if side and options.setdefault("image_size", side) != side:
        raise SettingsError(f"{model.name} takes {side} pixels, so image_size cannot be another.")
    if options.get("weights"):
        raise SettingsError("A Keras model brings its own weights, so leave out `weights`.")
    return Given(model, taps), options


def _input_side(model: keras.Model) -> int | None:
    """Return the side of the square that `model` takes, or None if it takes any."""
    shapes = [x.shape for x in getattr(model, "inputs", None) or []] or [(None, None, None, 3)]
    if len(shapes) > 1 or len(shapes[0]) != 4 or shapes[0][1:] != (shapes[0][1], shapes[0][1], 3):
        raise SettingsError(
            f"A backbone takes one batch of square RGB images, channels last; {model.name} "
            f"takes {', '.join(map(str, shapes))}."
        )
    return shapes[0][1]


@random_state_kept()
def build(given: Given, view: View) -> Backbone:
    """Tap a copy of the model, so that the caller's stays as it is."""
    model, taps = given.model, given.taps
    normalisation = _normalisation(model.name)
    pixels = keras.Input((view.image_size, view.image_size, 3))
    prepared = normalised(pixels, normalisation) if normalisation else pixels
    network = _exposed(_copy(model), pixels.shape)
    layers = network(prepared)
    maps = {
        name: grid
        for name in network.output
        if name != _OUTPUT and (grid := _as_map(layers[name])) is not None
    }
    if missing := [name for name in taps if name not in maps]:
        raise SettingsError(
            f"{model.name} has no layer {missing[0]!r} that gives feature maps. Its last ones are "
            f"{', '.join(list(maps)[-5:])}."
        )
    if not maps:
        raise SettingsError(f"No layer of {model.name} gives feature maps of 2×2 cells or more.")
    names = list(maps)
    tapped = sorted(taps, key=names.index) or names[-view.taps :]
    last = maps[tapped[-1]]

    lower = names[: names.index(tapped[-1])]
    levels = finer_steps([maps[name].shape[1] for name in lower], last.shape[1])
    if len(levels) < 2 and lower:  # as in a transformer, whose grid never changes
        levels = {"middle": len(lower) // 2, "upper": len(lower) * 5 // 6}
    outputs = {level: Zoom(last.shape[1])(maps[lower[at]]) for level, at in levels.items()}
    outputs |= {f"map_{index}": maps[name] for index, name in enumerate(tapped[:-1])}
    trunk = keras.Model(pixels, {"below": last, **outputs}, name="trunk")

    below = keras.Input(last.shape[1:])
    outputs = {
        f"map_{len(tapped) - 1}": keras.layers.Identity()(below),
        "pooled": keras.layers.GlobalAveragePooling2D()(below),
    }
    top = keras.Model(below, outputs, name="top")
    details = (keras.saving.serialize_keras_object(model), tapped)
    source = f"the Keras model {model.name}"
    return Backbone(trunk, top, [], name=view.backbone, source=source, details=details)


def _copy(model: keras.Model) -> keras.Model:
    """Copy `model` as loading a saved classifier will, so that a failure costs no fit."""
    try:
        config = _in_float32(keras.saving.serialize_keras_object(model))
        copy = keras.saving.deserialize_keras_object(config, safe_mode=True)
        copy.set_weights(model.get_weights())
    except Exception as error:  # a layer's own code runs here
        reason = str(error).strip().partition("\n")[0][:200]
        raise SettingsError(
            f"{model.name} could not be loaded again from a saved classifier: {reason} Build it, "
            "register its own layers with keras.saving.register_keras_serializable, and use no "
            "Lambda layer."
        ) from error
    return copy


def _in_float32(config: Any) -> Any:
    if isinstance(config, dict):
        if config.get("class_name") == "DTypePolicy":
            return "float32"
        return {key: _in_float32(value) for key, value in config.items()}
    return [_in_float32(each) for each in config] if isinstance(config, list) else config


def _exposed(model: keras.Model, shape: tuple) -> keras.Model:
    """Return `model` with an output for each layer, in order; nested models' layers too."""
    outputs = {}

    def call(layer: keras.Layer, *arguments: Any, **options: Any) -> Any:
        if getattr(layer, "inputs", None) and len(layer.inputs) == len(layer.outputs) == 1:
            inner = _exposed(layer, arguments[0].shape)
            inside = inner(arguments[0])
            outputs.update({name: inside[name] for name in inner.output if name != _OUTPUT})
            result = inside[_OUTPUT]
        else:
            result = layer(*arguments, **options)
        padding = isinstance(layer, keras.layers.ZeroPadding2D)
        if isinstance(result, keras.KerasTensor) and not padding:
            outputs[layer.name] = result
        return result

    start = keras.Input(shape[1:])
    if getattr(model, "inputs", None):
        graph = keras.Model(model.inputs[0], model.outputs[0])
        end = keras.models.clone_model(graph, start, lambda layer: layer, call).output
    else:  # a subclass shows no graph
        end = call(model, start)
    return keras.Model(start, {**outputs, _OUTPUT: keras.tree.flatten(end)[0]})


def _as_map(tensor: keras.KerasTensor) -> keras.KerasTensor | None:
    """Return a square map as it is, and tokens as the largest square that they end in."""
    if tensor.ndim == 3 and (side := math.isqrt(tensor.shape[1])) > 1:
        return keras.layers.Reshape((side, side, -1))(tensor[:, -side * side :])
    return tensor if tensor.ndim == 4 and tensor.shape[1] == tensor.shape[2] > 1 else None


def _normalisation(name: str) -> Normalisation | None:
    """Return what `preprocess_input` does for the network of `keras.applications` of this name."""
    known = {
        network.lower(): module.preprocess_input
        for module in vars(keras.applications).values()
        if hasattr(module, "preprocess_input")
        for network in [*vars(module), module.__name__.rpartition(".")[2].replace("_", "")]
    }
    matches = [each for each in known if re.sub("[^a-z0-9]", "", name.lower()).startswith(each)]
    if not matches:
        return None
    colours = np.array([[0, 0, 0], [255, 0, 0], [255, 255, 255]], np.float32)
    black, red, white = known[max(matches, key=len)](colours)
    deviation = 1 / (white - black)
    bgr = bool(red[0] == black[0])
    return Normalisation(tuple((-black * deviation).tolist()), tuple(deviation.tolist()), bgr)
