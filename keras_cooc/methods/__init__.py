"""The ways from cached features to a classifier's readout."""

from collections.abc import Iterable
from typing import Protocol

import keras

from keras_cooc.backbones import Backbone
from keras_cooc.distribute.devices import Arrays
from keras_cooc.heads.cosine import Former
from keras_cooc.heads.readout import Readout
from keras_cooc.methods import cooccurrence, default, linear, patches
from keras_cooc.methods.job import Job, Result
from keras_cooc.settings import Settings, used_options


class Method(Protocol):
    """What each method's module defines."""

    @property
    def ENROLS_FROM(self) -> tuple[str, ...]:
        """The classifier's outputs that `enroll` needs for each photo."""

    def extractor(self, backbone: Backbone, settings: Settings) -> keras.Model:
        """Return the model from pixels to the features to cache, `pooled` among them."""

    def fit(self, job: Job) -> Result:
        """Train on the cached features."""

    def enroll(
        self, readout: Readout, photos: Iterable[Arrays], names: list[str], former: Former = ()
    ) -> Readout:
        """Return a readout in which each photo has joined the class that it names.

        Raises:
            NotImplementedError: if a photo cannot leave its `former` class.
        """


_BY_NAME: dict[str, Method] = {
    "cooc": cooccurrence,
    "gmm": patches,
    "isv": patches,
    "linear": linear,
}


def method_of(settings: Settings) -> Method:
    """Return the module that carries out these settings."""
    combines = settings.blocks.combine and "combine" in used_options(settings)
    return default if combines else _BY_NAME[settings.method]
