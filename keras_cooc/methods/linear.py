"""The baseline: a linear head on the frozen backbone's global vector."""

import keras

from keras_cooc.backbones import Backbone
from keras_cooc.classifier import Head, named_inputs
from keras_cooc.methods import heads
from keras_cooc.methods.heads import ENROLS_FROM, enroll
from keras_cooc.methods.job import Job
from keras_cooc.settings import Settings

__all__ = ["ENROLS_FROM", "enroll", "extractor", "fit"]


def extractor(backbone: Backbone, settings: Settings) -> keras.Model:
    """Return the model whose outputs are cached."""
    return backbone.model(["pooled"])


def fit(job: Job) -> Head:
    """Fit the head on the global vector, at unit length."""
    inputs = named_inputs({"pooled": job.features.shapes["pooled"]})
    embedding = keras.layers.UnitNormalization()(inputs["pooled"])
    return heads.fit(keras.Model(inputs, {"embedding": embedding}, name="encoder"), job)
