"""The baseline: a linear head on the frozen backbone's global vector."""

from dataclasses import replace

import keras

from keras_cooc.backbones import LEVELS, Backbone
from keras_cooc.heads.readout import named_inputs
from keras_cooc.layers.affine import dense
from keras_cooc.methods import fc6, last_layer, ldcnn
from keras_cooc.methods.job import Job, Result
from keras_cooc.methods.last_layer import ENROLS_FROM, enroll
from keras_cooc.settings import Patches, Settings, Training, used_options

__all__ = ["ENROLS_FROM", "enroll", "extractor", "fit"]


def extractor(backbone: Backbone, settings: Settings) -> keras.Model:
    """Return the model whose outputs are cached: the other methods', so that they share a pass."""
    if settings.patches.ldcnn and settings.view.fc6:
        return fc6.network(backbone)
    return backbone.model(LEVELS if settings.blocks.combine else ())


def fit(job: Job) -> Result:
    """Fit the head on the global vector, or on its LDCNN, at unit length."""
    if job.settings.patches.ldcnn:
        below = ldcnn.whole_photo(job)
        inputs, vector = below.input, dense(ldcnn.train(job))(below.output)
    else:
        inputs = named_inputs({"pooled": job.features.shapes["pooled"]})
        vector = inputs["pooled"]
    embedding = keras.layers.UnitNormalization()(vector)
    encoder = keras.Model(inputs, {"embedding": embedding}, name="encoder")
    return last_layer.fit(encoder, job)


def baseline(job: Job) -> Result:
    """Fit the plain global vector, with the same kind of last layer if the job's method has one."""
    settings = job.settings
    training = Training(settings.training.head) if "head" in used_options(settings) else Training()
    plain = replace(settings, method="linear", patches=Patches(), training=training)
    return fit(replace(job, settings=plain))
