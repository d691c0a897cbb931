"""The low-dimensional CNN feature (LDCNN) of Ge et al., 2015, by layer-restricted retraining."""

import math
from collections.abc import Callable

import keras
import numpy as np
import tensorflow as tf

from keras_cooc.backbones import map_names
from keras_cooc.errors import SettingsError
from keras_cooc.features.embeddings import Embeddings
from keras_cooc.heads.readout import named_inputs
from keras_cooc.layers.affine import Affine
from keras_cooc.methods import fc6
from keras_cooc.methods.job import Job
from keras_cooc.settings import used_options
from keras_cooc.system.progress import progress

BATCH = 32
EPOCHS = 20
# Small sets get more epochs, so that SGD takes at least this many steps.
LEAST_STEPS = 300
RATE = 0.03
# The rate falls tenfold after each of these shares of the steps.
DROPS = (0.6, 0.85)
# The length that centred inputs are scaled to, so that one rate suits every backbone.
_LENGTH = 8.0


def whole_photo(job: Job) -> keras.Model:
    """Return the model from cached features to `below`, the input of the narrow layer."""
    if job.settings.view.fc6:
        inputs = named_inputs({"pool5": job.features.shapes["pool5"]})
        below = fc6.whole_photo(inputs["pool5"])
    else:
        inputs = named_inputs({"pooled": job.features.shapes["pooled"]})
        # A shared pass gives the layer the last map, whose class token is the last of the taps'.
        shared = "patch_size" in used_options(job.settings) and not job.settings.patches.each_patch
        seen = map_names(job.features.shapes)[-1] if shared else "pooled"
        below = inputs["pooled"][:, -job.features.shapes[seen][-1] :]
    return keras.Model(inputs, below)


def train(job: Job) -> Affine:
    """Return the narrow layer that takes fc6's place, trained on whole photos.

    Step one trains a new output layer on the frozen network. Step two puts the narrow layer and a
    fresh fc7 below that output layer, and trains only those two. No validation photo is used.
    """
    random = np.random.default_rng(job.settings.seed)
    rows = random.permutation(np.flatnonzero(~job.validation))
    photos, labels = job.features.take(rows), job.features.labels[rows]

    inputs = named_inputs({"pooled": photos.shapes["pooled"]})
    last = job.backbone.fc7 or keras.layers.Identity()
    top = Embeddings(photos.through(keras.Model(inputs, last(inputs["pooled"])), "Encoding"))
    output = keras.layers.Dense(len(job.features.classes), kernel_initializer="zeros")
    _descend([output], top, labels, random, "LDCNN, step one")

    output.trainable = False
    narrow = _hidden_layer(job.settings.patches.descriptor_size, job.settings.seed)
    fc7 = _hidden_layer(top.size, job.settings.seed + 1)
    below = Embeddings(photos.through(whole_photo(job), "Encoding"))
    centre, scale = _descend([narrow, fc7, output], below, labels, random, "LDCNN, step two")
    kernel, bias = narrow.get_weights()
    return kernel * scale, bias - centre @ kernel * scale


def _hidden_layer(units: int, seed: int) -> keras.layers.Dense:
    initializer = keras.initializers.GlorotUniform(seed)
    return keras.layers.Dense(units, "relu", kernel_initializer=initializer)


def _descend(
    layers: list[keras.Layer],
    rows: Embeddings,
    labels: np.ndarray,
    random: np.random.Generator,
    description: str,
) -> tuple[np.ndarray, np.ndarray]:
    """Train a stack on shuffled rows, which it sees as (row − centre) × scale; return those two."""
    sample = rows.read(slice(512))
    centre, scale = sample.mean(0), _LENGTH / np.sqrt(sample.var(0).sum() + 1e-12)
    starts = np.arange(0, rows.count, BATCH)
    epochs = max(EPOCHS, math.ceil(LEAST_STEPS / len(starts)))
    step = _step(keras.Sequential([keras.Input((rows.size,)), *layers]), epochs * len(starts))
    with progress(description, epochs) as advance:
        for _ in range(epochs):
            for start in random.permutation(starts):
                batch = slice(start, start + BATCH)
                loss = step((rows.read(batch) - centre) * scale, labels[batch])
            advance(1)
    if not np.isfinite(loss):
        raise SettingsError("The LDCNN's training diverged. Fit without ldcnn.")
    return centre, scale


def _step(model: keras.Model, steps: int) -> Callable[[np.ndarray, np.ndarray], tf.Tensor]:
    rate = keras.optimizers.schedules.PiecewiseConstantDecay(
        [int(share * steps) for share in DROPS], [RATE / 10**n for n in range(len(DROPS) + 1)]
    )
    optimizer = keras.optimizers.SGD(rate, momentum=0.9)
    optimizer.build(model.trainable_variables)

    def step(rows: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        with tf.GradientTape() as tape:
            losses = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, model(rows))
            loss = tf.reduce_sum(losses) / BATCH
        optimizer.apply(tape.gradient(loss, model.trainable_variables))
        return loss

    signature = [tf.TensorSpec(model.input_shape), tf.TensorSpec([None], tf.int64)]
    return tf.function(step, input_signature=signature, autograph=False)
