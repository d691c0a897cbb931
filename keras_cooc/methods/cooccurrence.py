"""Co-occurrence blocks on a backbone's last layers (Shih et al., 2017)."""

import math
from dataclasses import replace

import keras

from keras_cooc.backbones import Backbone, map_names
from keras_cooc.features.extraction import Features
from keras_cooc.heads.readout import named_inputs
from keras_cooc.layers import CoOccurrenceBlock
from keras_cooc.methods import last_layer, stages
from keras_cooc.methods.initialisation import initialise
from keras_cooc.methods.job import Job, Result
from keras_cooc.methods.last_layer import ENROLS_FROM, enroll
from keras_cooc.settings import Blocks, Settings

__all__ = ["ENROLS_FROM", "enroll", "extractor", "fit"]


def extractor(backbone: Backbone, settings: Settings) -> keras.Model:
    """Return the model whose outputs are cached."""
    return backbone.model(["below"] if settings.training.tune_epochs else [])


def fit(job: Job) -> Result:
    """Initialise the blocks, run the stages that the settings ask for, and fit the head."""
    options, training = job.settings.blocks, job.settings.training
    shapes = job.features.shapes
    names = map_names(shapes)
    if "gate" in shapes:
        names.append("gate")
    if options.join:
        names.append("pooled")
    blocks = initial_blocks(job.features, job.settings)

    inputs = named_inputs({name: shapes[name] for name in names})
    encoder = _encoder(inputs, inputs, blocks, options)

    history = []
    if training.epochs or training.tune_epochs:
        trainer = stages.Trainer(job.features, job.validation, job.settings, job.checkpoints)
        history += trainer.run("one", encoder, training.epochs)
        if training.tune_epochs:
            top = job.backbone.trainable_top()
            inputs = named_inputs({"below": shapes["below"]})
            encoder = _encoder(inputs, top(inputs["below"]), blocks, options)
            history += trainer.run("two", encoder, training.tune_epochs, pretrained=top)
    return replace(last_layer.fit(encoder, job), history=history)


def initial_blocks(features: Features, settings: Settings) -> dict[str, CoOccurrenceBlock]:
    """Return an initialised block for each tap, by the name of its maps."""
    blocks = {}
    for tap, name in enumerate(map_names(features.shapes)):
        blocks[name] = block = _block(name, settings.blocks, settings.seed + tap)
        block.build((None, *features.shapes[name]))
        initialise(block, features, name, settings)
    return blocks


def _block(name: str, options: Blocks, seed: int) -> CoOccurrenceBlock:
    activation = "relu" if options.relu else None
    return CoOccurrenceBlock(
        options.filters,
        options.max_offset,
        options.smoothing,
        activation,
        kernel_initializer=keras.initializers.HeNormal(seed),
        name=f"{name}_block",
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
        # As long as the blocks' vectors together.
        vectors.append(keras.layers.Rescaling(math.sqrt(len(blocks)))(unit))
    embedding = keras.layers.Concatenate()(vectors) if len(vectors) > 1 else vectors[0]
    passed = {name: keras.layers.Identity()(features[name]) for name in [*blocks, *gate]}
    return keras.Model(inputs, {"embedding": embedding, **passed}, name="encoder")
