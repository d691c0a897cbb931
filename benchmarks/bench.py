"""What the benchmarks share: fitting many heads on one pass of a backbone."""

import tempfile
from pathlib import Path

import keras
import numpy as np

from keras_cooc import data, training
from keras_cooc.data.partition import Partition
from keras_cooc.distribute.devices import ALONE
from keras_cooc.features.extraction import samples_of
from keras_cooc.heads.readout import call_with, named_inputs
from keras_cooc.methods import method_of
from keras_cooc.methods.job import Job
from keras_cooc.system.parallel import unbatched


class Bench:
    """One backbone's cached features of some photos, on which methods can be fitted and scored.

    The view is the one that the settings give: nothing here judges the closer look.
    """

    def __init__(self, settings, examples):
        samples = samples_of(examples, settings.training.augment)
        seen = training.look(settings, samples)
        self.backbone, self.features = seen.backbone, seen.features
        self.rows = {sample: row for row, sample in enumerate(samples)}

    def take(self, examples, augment=False, fill=True):
        some = self.features.take(self.rows[sample] for sample in samples_of(examples, augment))
        if fill:
            some.fill()
        return some

    def fit(self, settings, examples):
        """Return the readout, and the settings that it kept."""
        with tempfile.TemporaryDirectory() as checkpoints:
            features = self.take(examples, settings.training.augment)
            job = Job(settings, self.backbone, features, Path(checkpoints))
            result = method_of(settings).fit(job)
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

    def answers(self, readout, examples):
        """Return the likeliest class of each photo."""
        model = readout.model()
        scorer = keras.Model(model.input, {"scores": model.output["scores"]})
        return np.array(readout.classes)[self.outputs(scorer, examples)["scores"].argmax(1)]

    def accuracy(self, readout, examples):
        return np.mean(self.answers(readout, examples) == labels_of(examples))


def labels_of(examples):
    return np.array([example.label for example in examples])


def draw(examples, each, random):
    """Return the rows of `each` photos of every class, or of all that it has."""
    labels = labels_of(examples)
    rows = [np.flatnonzero(labels == name) for name in np.unique(labels)]
    sizes = np.broadcast_to(each, len(rows))
    return np.concatenate(
        [random.choice(x, min(n, len(x)), replace=False) for x, n in zip(rows, sizes, strict=True)]
    )


def halves(examples, mask):
    """Return the examples inside the mask, and those outside."""
    return ([examples[row] for row in np.flatnonzero(side)] for side in (mask, ~mask))


def mean(shares, digits=1):
    """Format the mean of some shares in %, with its standard error."""
    error = np.std(shares, ddof=1) / len(shares) ** 0.5
    return f"{100 * np.mean(shares):.{digits}f} ± {100 * error:.{digits}f}"


def fit(settings, train, test=()):
    """Do all that `keras_cooc.fit` does with surveyed photos, and return its `training.Fit`."""
    photos = Partition("bench", list(train), test=list(test), official=True)
    return training.fit(photos, settings, ALONE)


def from_cache(model, bench):
    """Make a classifier take its features from a bench with the same view, and return it."""
    head = model.readout.model()

    def run(photos, names):
        inputs = named_inputs({n: bench.features.shapes[n] for n in {*head.input, "pooled"}})
        outputs = {"pooled": inputs["pooled"] * 1.0, **call_with(head, inputs)}
        wanted = keras.Model(inputs, {name: outputs[name] for name in names})
        return unbatched(bench.outputs(wanted, photos))

    model.run = run
    return model
