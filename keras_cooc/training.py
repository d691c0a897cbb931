"""From partitioned photos to a classifier and its figures."""

import hashlib
import logging
import shutil
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import keras
import numpy as np

from keras_cooc import backbones
from keras_cooc.data.partition import Partition
from keras_cooc.distribute.devices import Devices
from keras_cooc.evaluation.metrics import Evaluation
from keras_cooc.features import engine
from keras_cooc.features.extraction import Features, samples_of
from keras_cooc.heads.readout import Readout
from keras_cooc.methods import METHODS, linear
from keras_cooc.methods.job import Job
from keras_cooc.model.classifier import Classifier
from keras_cooc.model.folder import Record
from keras_cooc.settings import Settings
from keras_cooc.system.storage import cache_folder

logger = logging.getLogger(__name__)


def fit(
    photos: Partition,
    settings: Settings,
    devices: Devices,
    save: Callable[[Classifier, Evaluation | None], None],
) -> Classifier:
    """Run the backbone once, fit the method and a linear head, and score both.

    The chief then calls `save`. The checkpoints outlast that call, so that a kill or a full disk
    while saving costs no training.
    """
    keras.utils.set_random_seed(settings.seed)
    backbone = backbones.build(settings.view)
    method = METHODS[settings.method]

    parts = [
        samples_of(photos.train, settings.training.augment),
        samples_of(photos.enrol),
        samples_of(photos.test),
    ]
    samples = [sample for part in parts for sample in part]
    logger.info(
        "%d classes, %d photos to learn from and %d to test on; %s on %s",
        len({example.label for example in photos.enrol or photos.train}),
        len(photos.train) + len(photos.enrol),
        len(photos.test),
        settings.view.backbone,
        engine.describe(len(samples), devices),
    )
    extractor = method.extractor(backbone, settings)
    view = replace(settings.view, weights=None)  # the cache knows the weights by their values
    devices.require_same(
        "their options or weights", replace(settings, view=view), extractor.weights
    )
    features = Features(extractor, samples, view.backbone, view, devices)
    ends = np.cumsum([len(part) for part in parts])
    train, enrol, test = (features.take(rows) for rows in np.split(range(len(samples)), ends[:-1]))

    job = Job(settings, backbone, train, _checkpoints(train, settings), enrol or None)
    # Building the backbone drew random numbers too, and not as many for every source of weights.
    keras.utils.set_random_seed(settings.seed)
    readout = method.fit(job)
    if readout.decision.threshold is None:
        photos.note(
            "Too few photos could be held out to calibrate the model: its probabilities are rough, "
            'and it never says "not sure".'
        )

    record = Record(job.settings, photos.name, backbone.source, history=job.history)
    evaluation = None
    if photos.test:
        evaluation = _evaluate(readout, test, photos)
        baseline = evaluation if method is linear else _evaluate(linear.fit(job), test, photos)
        record.figures = {**evaluation.figures(), "linear_top1": baseline.top1}
    learned = [str(example.digest) for example in photos.train + photos.enrol]
    model = Classifier(_pruned(extractor, readout), readout, record, learned)
    if devices.is_chief:
        save(model, evaluation)
        shutil.rmtree(job.checkpoints, ignore_errors=True)
    return model


def _checkpoints(features: Features, settings: Settings) -> Path:
    rows = [
        (sample.key, sample.example.label, sample.example.split, sample.example.group)
        for sample in features.samples
    ]
    name = hashlib.sha256(ascii((features.cache.folder.name, settings, rows)).encode()).hexdigest()
    return cache_folder() / "checkpoints" / name[:16]


def _pruned(extractor: keras.Model, readout: Readout) -> keras.Model:
    """Return the extractor without the features that only training needed, or their layers."""
    outputs = {n: x for n, x in extractor.output.items() if n in {*readout.encoder.input, "window"}}
    return keras.Model(extractor.input, outputs, name="backbone")


def _evaluate(readout: Readout, test: Features, photos: Partition) -> Evaluation:
    model = readout.model()
    answers = keras.Model(model.input, [model.output["probabilities"], model.output["doubtful"]])
    probabilities, doubtful = map(
        np.concatenate, zip(*test.through(answers, "Testing"), strict=True)
    )
    return Evaluation(
        readout.classes, photos.test, probabilities, doubtful > 0, photos.unreadable, photos.notes
    )
