"""What every backbone looks like to the rest of the package."""

from collections.abc import Iterable
from dataclasses import dataclass

import keras

from keras_cooc.system.process import random_state_kept


def map_names(names: Iterable[str]) -> list[str]:
    """Pick the names of feature maps, from the earliest tap to the last."""
    return sorted(name for name in names if name.startswith("map_"))


@dataclass
class Backbone:
    """A frozen network from RGB pixels in 0–255 to named features, cut below its taps.

    Attributes:
        trunk: From pixels to `below`, the input of the first tapped layer, and to `window`, the
            part of the photo that the maps cover, where that is not all of it.
        top: From `below` to the tapped maps `map_0`, `map_1`, …, each (batch, h, w, channels);
            the global vector `pooled`; and on a transformer `gate` (batch, h, w), the class
            token's attention, scaled to a mean of about 1.
        tapped: The names of the layers of `top` that stage two trains.
        fc7: VGG16's dense layer above fc6, when `pooled` is fc6.
        source: Where the weights came from.
    """

    trunk: keras.Model
    top: keras.Model
    tapped: list[str]
    fc7: keras.Layer | None = None
    source: str = ""

    def __post_init__(self) -> None:
        self.trunk.trainable = self.top.trainable = False

    def model(self, names: Iterable[str] | None = None) -> keras.Model:
        """Return the network from pixels to the named features, by default all but `below`.

        The model holds only the layers that it needs, and always gives `window` if there is one.
        """
        pixels = keras.Input(self.trunk.input.shape[1:], name="pixels")
        features = self.trunk(pixels)
        features = {**features, **self.top(features["below"])}
        wanted = {*(self.top.output if names is None else names), "window"}
        outputs = {name: features[name] for name in sorted(wanted & features.keys())}
        return keras.Model(pixels, outputs, name="backbone")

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
