"""Co-occurrence blocks on a backbone's last layers (Shih et al., 2017)."""

import math

import keras
import numpy as np

from keras_cooc.backbones import Backbone, map_names
from keras_cooc.classifier import Head, named_inputs
from keras_cooc.layers import CoOccurrenceBlock
from keras_cooc.methods import heads
from keras_cooc.methods.heads import ENROLS_FROM, enroll
from keras_cooc.methods.job import Job
from keras_cooc.settings import Blocks, Settings
from keras_cooc.training import stages
from keras_cooc.training.features import Features

__all__ = ["ENROLS_FROM", "blocks_of", "enroll", "extractor", "fit"]

# The global vector's length beside one block's. Photos differ far less in a block's vector, so at
# equal lengths the block would hardly count.
GLOBAL_LENGTH = 0.75
# This many photos show the principal directions of the maps well enough.
_PCA_PHOTOS = 400


def extractor(backbone: Backbone, settings: Settings) -> keras.Model:
    """Return the model whose outputs are cached."""
    below = ["below"] if settings.training.tune_epochs else []
    return backbone.model([*backbone.top.output, *below])


def fit(job: Job) -> Head:
    """Start the blocks, run the stages that the settings ask for, and fit the head."""
    options, training = job.settings.blocks, job.settings.training
    shapes = job.features.shapes
    names = [*map_names(shapes), *({"gate"} & shapes.keys()), *["pooled"] * options.join]
    blocks = {name: _block(name, options) for name in map_names(shapes)}

    inputs = named_inputs({name: shapes[name] for name in names})
    encoder = _encoder(inputs, inputs, blocks, options)
    if options.start == "pca":
        _start_from_pca(blocks, job.features, job.settings)

    supervised = bool(training.epochs or training.tune_epochs)
    if supervised:
        trainer = stages.Trainer(job.features, job.validation, job.settings, job.checkpoints)
        job.history += trainer.run("one", encoder, training.epochs)
        if training.tune_epochs:
            top = job.backbone.trainable_top()
            inputs = named_inputs({"below": shapes["below"]})
            encoder = _encoder(inputs, top(inputs["below"]), blocks, options)
            job.history += trainer.run("two", encoder, training.tune_epochs, pretrained=top)
    return heads.fit(encoder, job, supervised)


def blocks_of(encoder: keras.Model) -> list[CoOccurrenceBlock]:
    """Return an encoder's blocks, in the order in which their vectors begin the embedding."""
    blocks = [layer for layer in encoder.layers if isinstance(layer, CoOccurrenceBlock)]
    return sorted(blocks, key=lambda block: block.name)


def _block(name: str, options: Blocks) -> CoOccurrenceBlock:
    activation = "relu" if options.relu else None
    return CoOccurrenceBlock(
        options.filters, options.max_offset, options.smoothing, activation, name=f"{name}_block"
    )


def _encoder(
    inputs: dict[str, keras.KerasTensor],
    features: dict[str, keras.KerasTensor],
    blocks: dict[str, CoOccurrenceBlock],
    options: Blocks,
) -> keras.Model:
    """Return a model to `embedding`, which also passes on the blocks' inputs for `explain`."""
    gate = {"gate": features["gate"]} if "gate" in features else {}
    vectors = [block(features[name], **gate) for name, block in blocks.items()]
    if options.join:
        unit = keras.layers.UnitNormalization()(features["pooled"])
        vectors.append(keras.layers.Rescaling(GLOBAL_LENGTH * math.sqrt(len(blocks)))(unit))
    embedding = keras.layers.Concatenate()(vectors) if len(vectors) > 1 else vectors[0]
    passed = {name: keras.layers.Identity()(features[name]) for name in [*blocks, *gate]}
    return keras.Model(inputs, {"embedding": embedding, **passed}, name="encoder")


def _start_from_pca(
    blocks: dict[str, CoOccurrenceBlock], features: Features, settings: Settings
) -> None:
    """Set each 1×1 convolution to the leading directions of its input, half whitened.

    Under a ReLU each direction gets two filters, one for each sign, so that nothing is lost.
    """
    rows = np.random.default_rng(settings.seed).permutation(len(features))[:_PCA_PHOTOS]
    for name, block in blocks.items():
        mean, covariance = _moments(features.take(rows), name)
        variances, axes = np.linalg.eigh(covariance)
        variances = np.maximum(variances[::-1], 1e-6 * variances[-1] + 1e-12)
        kernel = axes[:, ::-1] * (variances * variances[0]) ** -0.25
        if settings.blocks.relu:
            kernel = np.stack([kernel, -kernel], axis=-1).reshape(len(kernel), -1)
        kernel = np.pad(
            kernel[:, : block.filters], [(0, 0), (0, max(0, block.filters - kernel.shape[1]))]
        )
        block.convolution.set_weights([kernel[None, None], -mean @ kernel])


def _moments(features: Features, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and covariance of a map's cells, weighted by the gate if there is one."""
    channels = features.shapes[name][-1]
    total, first, second = 0.0, np.zeros(channels), np.zeros((channels, channels))
    for batch in features.batches({name, "gate"} & features.shapes.keys()):
        cells = batch[name].reshape(-1, channels)
        roots = np.sqrt(batch.get("gate", np.ones(len(cells), np.float32))).reshape(-1, 1)
        cells = cells * roots
        total += float(np.square(roots).sum())
        first += roots[:, 0] @ cells
        second += cells.T @ cells
    mean = first / total
    return mean, second / total - np.outer(mean, mean)
