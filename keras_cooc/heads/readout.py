"""All of a classifier that follows its backbone."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import keras

from keras_cooc.distribute.devices import Arrays
from keras_cooc.layers import CoOccurrenceBlock, Decision, DescriptorScores, Familiarity


@dataclass(frozen=True)
class Readout:
    """What a method trains: the encoder, the head's scorer and the decision.

    Attributes:
        classes: The names of the scores' columns.
        encoder: From named features to `embedding`, and whatever the scorer or `explain` needs.
        scorer: From some of the encoder's outputs, by name, to scores (batch, classes).
        decision: From scores to probabilities and doubt.
        statistics: What `enroll` needs in place of the training photos.
        familiarity: Revises the doubt by the backbone's global vector, if the model has that.
    """

    classes: list[str]
    encoder: keras.Model
    scorer: keras.Model
    decision: Decision
    statistics: Arrays
    familiarity: Familiarity | None = None

    @property
    def blocks(self) -> list[CoOccurrenceBlock]:
        """The encoder's blocks, in the order in which their vectors begin the embedding."""
        blocks = [layer for layer in self.encoder.layers if isinstance(layer, CoOccurrenceBlock)]
        return sorted(blocks, key=lambda block: block.name)

    @property
    def terms(self) -> dict[str, tuple[DescriptorScores, slice]]:
        """If descriptors are combined: each one's layer, and its columns of the embedding.

        They lie in the order of their names.
        """
        terms, start = {}, 0
        for layer in sorted(self.scorer.layers, key=lambda layer: layer.name):
            if isinstance(layer, DescriptorScores):
                end = start + layer.centre.shape[0]
                terms[layer.name], start = (layer, slice(start, end)), end
        return terms

    def model(self) -> keras.Model:
        """Return the parts as one model, from named features to named outputs."""
        shapes = {name: x.shape[1:] for name, x in self.encoder.input.items()}
        if self.familiarity:
            shapes["pooled"] = (self.familiarity.source_size,)
        features = named_inputs(shapes)
        encoded = call_with(self.encoder, features)
        scores = call_with(self.scorer, encoded)
        outputs = {**encoded, "scores": scores, **self.decide(scores, features.get("pooled"))}
        return keras.Model(features, outputs, name="head")

    def decide(self, scores: Any, vectors: Any = None) -> dict[str, Any]:
        """Return `probabilities`, `doubtful` and `unknown`, for scores and any global vectors."""
        answers = self.decision(scores)
        if self.familiarity and vectors is not None:
            answers = answers | self.familiarity(vectors, answers["doubtful"], answers["unknown"])
        return answers


def named_inputs(shapes: Mapping[str, tuple]) -> dict[str, keras.KerasTensor]:
    """Return a Keras input for each named shape."""
    return {name: keras.Input(shape, name=name) for name, shape in shapes.items()}


def call_with(model: keras.Model, tensors: Mapping[str, Any]) -> Any:
    """Call `model` on those of the named `tensors` that it takes."""
    return model({name: tensors[name] for name in model.input})
