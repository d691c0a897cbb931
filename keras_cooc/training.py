"""From partitioned photos to a classifier and its figures."""

import hashlib
import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import keras
import numpy as np

from keras_cooc import backbones
from keras_cooc.backbones import Backbone, Given
from keras_cooc.data import Example, twins
from keras_cooc.data.partition import Partition
from keras_cooc.data.splits import FOLDS, REPORTED_FOLDS
from keras_cooc.distribute.devices import ALONE, Devices
from keras_cooc.evaluation import scoring
from keras_cooc.evaluation.metrics import Evaluation
from keras_cooc.features import engine
from keras_cooc.features.extraction import Features, Sample, samples_of
from keras_cooc.heads.readout import Readout
from keras_cooc.methods import default, linear, method_of
from keras_cooc.methods.default import closer_look
from keras_cooc.methods.job import Choice, Job, Result
from keras_cooc.model.classifier import Classifier
from keras_cooc.model.memory import Memory, Recalled
from keras_cooc.model.record import Record
from keras_cooc.settings import Settings, is_closed_form
from keras_cooc.system.storage import safe_name, writable_cache

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Fit:
    """A finished fit.

    Attributes:
        model: The classifier.
        evaluation: Its answers for the test photos, or else in cross-validation.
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
    seen, choices = _chosen_look(photos, settings, devices, model)
    settings, features, method = seen.settings, seen.features, method_of(settings)
    features.fill()

    vectors = _vectors(features, photos.train + photos.enrol + photos.test)
    fingerprints = twins.Fingerprints(twins.outlines_of(photos.train), vectors(photos.train))
    photos.join_copies(devices.ask_chief(lambda: twins.find(fingerprints)))
    if not (photos.test or is_closed_form(settings)):
        photos.hold_out_a_fold(settings.seed)

    train = features.of(samples_of(photos.train, settings.training.augment))
    enrol = features.of(samples_of(photos.enrol))
    folds = FOLDS if photos.test else REPORTED_FOLDS
    job = Job(settings, seen.backbone, train, _checkpoints(train, settings), enrol or None, folds)
    result = method.fit(job)
    readout, learned = result.readout, photos.train + photos.enrol
    if readout.decision.threshold is None:
        photos.note(
            "Too few photos could be held out to calibrate the model: its probabilities are rough, "
            'and it never says "not sure".'
        )

    extractor = _pruned(features.engine.backbone, readout, settings)
    columns = slice(None if "pooled" in extractor.output else 0)
    memory = Memory.of(
        learned, readout.classes, vectors(learned)[:, columns], _held(result, photos)
    )
    if readout.decision.threshold is not None:
        readout = replace(readout, familiarity=memory.familiarity(extractor))

    test, test_vectors = features.of(samples_of(photos.test)), vectors(photos.test)[:, columns]
    copies = memory.recognise(photos.test, test_vectors)

    def evaluate(fitted: Result) -> Evaluation | None:
        held = scoring.fair(_held(fitted, photos), fitted.settings)
        if not photos.test:
            return scoring.cross_validated(fitted.readout, held, photos)
        answers = Recalled({"scores": _scores(fitted.readout, test)}, test_vectors, copies)
        return scoring.tested(fitted.readout, answers, photos, held)

    evaluation, figures = evaluate(replace(result, readout=readout)), {}
    if evaluation:
        photos.note(*evaluation.notes[len(photos.notes) :])
        baseline = (method is not linear and evaluate(linear.baseline(job))) or evaluation
        figures = {**evaluation.figures(), "linear_top1": baseline.top1}
    engine.keep_rounding(extractor)
    choices = result.choices + choices
    source = seen.backbone.source
    record = Record(result.settings, photos.name, source, figures, result.history, choices)
    return Fit(Classifier(extractor, readout, record, memory), evaluation, job.checkpoints)


def _chosen_look(
    photos: Partition, settings: Settings, devices: Devices, model: Given | None
) -> tuple[Look, list[Choice]]:
    train = samples_of(photos.train, settings.training.augment)
    samples = train + samples_of(photos.enrol + photos.test)
    seen = look(settings, samples, devices, model)
    logger.info("Running %s on %s", seen.backbone.name, engine.describe(devices))
    if not (method_of(settings) is default and settings.view.glance):
        return seen, []
    whole = look(replace(settings, view=replace(settings.view, glance=0)), samples, devices)
    trial = closer_look.judge(whole.features.of(train), seen.features.of(train), settings.seed)
    return seen if trial["used"] else whole, [trial]


def _vectors(features: Features, photos: list[Example]) -> Callable[[list[Example]], np.ndarray]:
    """Return a function from some of these photos to the vectors by which copies are sought."""
    batches = features.of(samples_of(photos)).batches(["pooled"], 256)
    table = np.concatenate([twins.shortened(batch["pooled"]) for batch in batches])
    rows = {photo.digest: row for row, photo in enumerate(photos)}
    return lambda some: table[[rows[photo.digest] for photo in some]]


def _held(result: Result, photos: Partition) -> np.ndarray:
    """Return the held-out scores of the training photos, and NaN for the enrolled ones."""
    rows = [(0, len(photos.enrol)), (0, 0)]
    return np.pad(result.held[: len(photos.train)], rows, constant_values=np.nan)


def _scores(readout: Readout, photos: Features) -> np.ndarray:
    model = replace(readout, familiarity=None).model()
    batches = photos.through(keras.Model(model.input, model.output["scores"]), "Testing")
    return np.concatenate(list(batches))


def _checkpoints(features: Features, settings: Settings) -> Path:
    rows = [
        (sample.key, sample.example.label, sample.example.split, sample.example.group)
        for sample in features.samples
    ]
    name = hashlib.sha256(ascii((features.cache.folder.name, settings, rows)).encode()).hexdigest()
    return writable_cache("checkpoints") / name[:16]


def _pruned(extractor: keras.Model, readout: Readout, settings: Settings) -> keras.Model:
    """Return the extractor without the features that only training needed, or their layers."""

    def with_outputs(*extra: str) -> keras.Model:
        wanted = {*readout.encoder.input, "window", *extra}
        outputs = {name: x for name, x in extractor.output.items() if name in wanted}
        return keras.Model(extractor.input, outputs, name="backbone")

    # The global vector knows copies and strangers, but is not worth a pass or layers of its own.
    least, pooled = with_outputs(), with_outputs("pooled")
    is_free = (
        not settings.patches.each_patch and pooled.count_params() < 1.05 * least.count_params()
    )
    return pooled if is_free else least
