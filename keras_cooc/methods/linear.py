"""The baseline: a linear head on the frozen backbone's global vector."""

import keras

from keras_cooc.backbones import Backbone
from keras_cooc.heads.affine import dense
from keras_cooc.heads.readout import Readout, named_inputs
from keras_cooc.methods import fc6, last_layer, ldcnn
from keras_cooc.methods.job import Job
from keras_cooc.methods.last_layer import ENROLS_FROM, enroll
from keras_cooc.settings import Settings

__all__ = ["ENROLS_FROM", "enroll", "extractor", "fit"]


def extractor(backbone: Backbone, settings: Settings) -> keras.Model:
    """Return the model whose outputs are cached: the other methods', so that they share a pass."""
    if settings.patches.ldcnn and settings.view.fc6:
        return fc6.network(backbone)
    return backbone.model()


def fit(job: Job) -> Readout:
    """Fit the head on the global vector, or on its LDCNN, at unit length."""
    # As another method's baseline, this is always the plain vector.
    retrained = job.settings.method == "linear" and job.settings.patches.ldcnn
    if retrained:
        below = ldcnn.whole_photo(job)
        inputs, vector = below.input, dense(ldcnn.train(job))(below.output)
    else:
        inputs = named_inputs({"pooled": job.features.shapes["pooled"]})
        vector = inputs["pooled"]
    embedding = keras.layers.UnitNormalization()(vector)
    return last_layer.fit(
        keras.Model(inputs, {"embedding": embedding}, name="encoder"), job, retrained
    )
