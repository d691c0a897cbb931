"""What the benchmarks share: fitting many heads on one pass of a backbone."""

import tempfile
from dataclasses import replace
from pathlib import Path

import keras
import numpy as np

from keras_cooc import backbones, data
from keras_cooc.features.extraction import Features, samples_of
from keras_cooc.methods import METHODS
from keras_cooc.methods.job import Job


class Bench:
    """One backbone's cached features of some photos, on which methods can be fitted and scored."""

    def __init__(self, settings, examples):
        self.backbone = backbones.build(settings.view)
        extractor = METHODS[settings.method].extractor(self.backbone, settings)
        view = replace(settings.view, weights=None)
        samples = samples_of(examples, settings.training.augment)
        self.features = Features(extractor, samples, view.backbone, view)
        self.rows = {sample: row for row, sample in enumerate(samples)}

    def take(self, examples, augment=False):
        return self.features.take(self.rows[sample] for sample in samples_of(examples, augment))

    def fit(self, settings, examples):
        """Return the readout, and the settings that it kept."""
        with tempfile.TemporaryDirectory() as checkpoints:
            features = self.take(examples, settings.training.augment)
            job = Job(settings, self.backbone, features, Path(checkpoints))
            result = METHODS[settings.method].fit(job)
        return result.readout, result.settings

    def cross_validate(self, settings, examples, repeats=1):
        """Return the accuracy on each of five folds, which are the same for any settings."""
        masks = [
            folds != fold
            for folds in (data.folds(examples, 5, seed=repeat) for repeat in range(repeats))
            for fold in range(5)
        ]
        splits = (halves(examples, mask) for mask in masks)
        return np.array([self.accuracy(self.fit(settings, a)[0], b) for a, b in splits])

    def outputs(self, model, examples):
        """Return each of a model's named outputs for all the photos."""
        batches = list(self.take(examples).through(model, "Scoring"))
        return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}

    def accuracy(self, readout, examples):
        model = readout.model()
        scorer = keras.Model(model.input, {"scores": model.output["scores"]})
        best = self.outputs(scorer, examples)["scores"].argmax(1)
        return np.mean(np.array(readout.classes)[best] == labels_of(examples))


def labels_of(examples):
    return np.array([example.label for example in examples])


def draw(examples, each, random):
    """Return the rows of `each` photos of every class."""
    labels = labels_of(examples)
    rows = [np.flatnonzero(labels == name) for name in np.unique(labels)]
    return np.concatenate([random.choice(some, each, replace=False) for some in rows])


def halves(examples, mask):
    """Return the examples inside the mask, and those outside."""
    return ([examples[row] for row in np.flatnonzero(side)] for side in (mask, ~mask))


def mean(shares, digits=1):
    """Format the mean of some shares in %, with its standard error."""
    error = np.std(shares, ddof=1) / len(shares) ** 0.5
    return f"{100 * np.mean(shares):.{digits}f} ± {100 * error:.{digits}f}"
