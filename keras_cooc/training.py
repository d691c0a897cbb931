"""From partitioned photos to a classifier and its figures."""

import hashlib
import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import keras
import numpy as np

from keras_cooc import backbones
from keras_cooc.backbones import Backbone, Given
from keras_cooc.data.partition import Partition
from keras_cooc.distribute.devices import ALONE, Arrays, Devices
from keras_cooc.evaluation import scoring
from keras_cooc.evaluation.metrics import Evaluation
from keras_cooc.features import engine
from keras_cooc.features.extraction import Features, Sample, samples_of
from keras_cooc.heads.readout import Readout
from keras_cooc.methods import default, linear, method_of
from keras_cooc.methods.default import closer_look
from keras_cooc.methods.job import Job
from keras_cooc.model.classifier import Classifier
from keras_cooc.model.record import Record
from keras_cooc.settings import Settings
from keras_cooc.system.parallel import unbatched
from keras_cooc.system.storage import cache_folder, safe_name

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Fit:
    """A finished fit.

    Attributes:
        model: The classifier.
        evaluation: Its answers for the test photos, if there are any.
        checkpoints: To be removed once the model is saved, so that a kill or a full disk while
            saving costs no training.
    """

    model: Classifier
    evaluation: Evaluation | None
    checkpoints: Path


@dataclass(frozen=True)
class Look:
    """One way for the backbone to see the photos, and their features, as yet not computed."""

    settings: Settings
    backbone: Backbone
    features: Features


def look(
    settings: Settings, samples: list[Sample], devices: Devices = ALONE, model: Given | None = None
) -> Look:
    """Build the backbone that the settings name, or cut it from `model`."""
    backbone = backbones.build(settings.view, model)
    settings = replace(settings, view=replace(settings.view, backbone=backbone.name))
    extractor = method_of(settings).extractor(backbone, settings)
    view = replace(settings.view, weights=None)  # the cache knows the weights by their values
    devices.require_same(
        "their options or weights", replace(settings, view=view), extractor.weights
    )
    name, details = safe_name(backbone.name, "backbone"), (view, backbone.details)
    return Look(
        settings, backbone, Features(extractor, samples, name, details, devices, fill=False)
    )


def fit(photos: Partition, settings: Settings, devices: Devices, model: Given | None = None) -> Fit:
    """Run the backbone once, fit the method and a linear head, and score both."""
    method = method_of(settings)
    parts = [
        samples_of(photos.train, settings.training.augment),
        samples_of(photos.enrol),
        samples_of(photos.test),
    ]
    samples = [sample for part in parts for sample in part]
    rows = np.split(range(len(samples)), np.cumsum([len(part) for part in parts[:-1]]))
    seen, choices = look(settings, samples, devices, model), []
    logger.info(
        "%d classes, %d photos to learn from and %d to test on; %s on %s",
        len({example.label for example in photos.enrol or photos.train}),
        len(photos.train) + len(photos.enrol),
        len(photos.test),
        seen.backbone.name,
        engine.describe(len(samples), devices),
    )
    if method is default and settings.view.glance:
        whole = look(replace(settings, view=replace(settings.view, glance=0)), samples, devices)
        trial = closer_look.judge(
            whole.features.take(rows[0]), seen.features.take(rows[0]), settings.seed
        )
        choices.append(trial)
        seen = seen if trial["used"] else whole
        del whole
    settings, backbone, features = seen.settings, seen.backbone, seen.features
    features.fill()
    train, enrol, test = map(features.take, rows)

    job = Job(settings, backbone, train, _checkpoints(train, settings), enrol or None)
    result = method.fit(job)
    readout = result.readout
    if readout.decision.threshold is None:
        photos.note(
            "Too few photos could be held out to calibrate the model: its probabilities are rough, "
            'and it never says "not sure".'
        )

    evaluation, figures = None, {}
    if photos.test:
        evaluation = baseline = scoring.score(readout.classes, _answers(readout, test), photos)
        if method is not linear:
            answers = _answers(linear.baseline(job).readout, test)
            baseline = scoring.score(readout.classes, answers, photos)
        figures = {**evaluation.figures(), "linear_top1": baseline.top1}
    record = Record(
        result.settings,
        photos.name,
        backbone.source,
        figures,
        result.history,
        result.choices + choices,
    )
    learned = [str(example.digest) for example in photos.train + photos.enrol]
    classifier = Classifier(_pruned(features.engine.backbone, readout), readout, record, learned)
    return Fit(classifier, evaluation, job.checkpoints)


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


def _answers(readout: Readout, photos: Features) -> Iterator[Arrays]:
    model = readout.model()
    wanted = keras.Model(model.input, {name: model.output[name] for name in scoring.OUTPUTS})
    for batch in photos.through(wanted, "Testing"):
        yield from unbatched(batch)
