"""What every backbone looks like to the rest of the package."""

from collections.abc import Iterable
from dataclasses import dataclass

import keras

from keras_cooc.layers import Zoom
from keras_cooc.system.process import random_state_kept

# Maps from lower down than the taps, on the grid of the last one.
LEVELS = ("middle", "upper")
# Begins the name of each feature of a second backbone.
SECOND = "second_"


def map_names(names: Iterable[str]) -> list[str]:
    """Pick the names of feature maps, from the earliest tap to the last."""
    return sorted(name for name in names if name.startswith("map_"))


@dataclass
class Backbone:
    """A frozen network from RGB pixels in 0–255 to named features, cut below its taps.

    Attributes:
        trunk: From pixels to `below`, the input of the first tapped layer; to the `LEVELS`; and to
            `window`, the part of the photo that the maps cover, where that is not all of it.
        top: From `below` to the tapped maps `map_0`, `map_1`, …, each (batch, h, w, channels);
            the global vector `pooled`; and on a transformer `gate` (batch, h, w), the class
            token's attention, scaled to a mean of about 1.
        tapped: The names of the layers of `top` that stage two trains.
        fc7: VGG16's dense layer above fc6, when `pooled` is fc6.
        name: What the weights turned out to be, which may be another size than was asked for.
        source: Where they came from.
        details: Whatever else decides the features, for the cache to tell backbones apart by.
        second: Another backbone, which sees the same part of the photo.
    """

    trunk: keras.Model
    top: keras.Model
    tapped: list[str]
    fc7: keras.Layer | None = None
    name: str = ""
    source: str = ""
    details: object = None
    second: "Backbone | None" = None

    def __post_init__(self) -> None:
        self.trunk.trainable = self.top.trainable = False

    def model(self, extra: Iterable[str] = (), name: str = "backbone") -> keras.Model:
        """Return the network from pixels to its features; `below` and the `LEVELS` if `extra`."""
        pixels = keras.Input(self.trunk.input.shape[1:], name="pixels")
        features = self.trunk(pixels)
        features = {**features, **self.top(features["below"])}
        unwanted = {"below", *LEVELS} - set(extra)
        outputs = {key: features[key] for key in sorted(features.keys() - unwanted)}
        if self.second:
            second = self.second.model(extra, name="second")
            side = second.input.shape[1]
            whole = "window" not in features and side == pixels.shape[1]
            square = pixels if whole else Zoom(side)(pixels, features.get("window"))
            outputs |= {SECOND + key: feature for key, feature in second(square).items()}
        return keras.Model(pixels, outputs, name=name)

    def trainable_top(self) -> keras.Model:
        """Return a copy of `top` whose tapped layers learn. BatchNormalization stays frozen."""
        with random_state_kept():
            top = keras.models.clone_model(self.top)
        top.set_weights(self.top.get_weights())
        top.trainable = True
        for layer in top.layers:
            frozen = isinstance(layer, keras.layers.BatchNormalization)
            layer.trainable = layer.name in self.tapped and not frozen
        return top


def finer_steps(sides: list[int], last: int) -> dict[str, int]:
    """Choose the `LEVELS` among maps of these sides: the deepest on each of two finer grids."""
    chosen = {}
    for level in reversed(LEVELS):
        if finer := [index for index, side in enumerate(sides) if side > last]:
            chosen[level] = finer[-1]
            last = sides[finer[-1]]
    return chosen
