"""Classes as offsets from a Gaussian mixture of all patches, by MAP or ISV (Ge et al., 2015)."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import keras
import numpy as np
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator

from keras_cooc.distribute.devices import Arrays, Devices
from keras_cooc.features.embeddings import Embeddings
from keras_cooc.features.extraction import Features
from keras_cooc.gmm import UBM, ISVClassifier, MAPClassifier
from keras_cooc.heads import calibration
from keras_cooc.heads.cosine import Former
from keras_cooc.heads.readout import Readout, named_inputs
from keras_cooc.layers import Decision, LinearScores, Supervector
from keras_cooc.methods import descriptors, ldcnn
from keras_cooc.methods.descriptors import extractor
from keras_cooc.methods.job import Job, Result
from keras_cooc.settings import Patches, is_closed_form, used_options

__all__ = ["ENROLS_FROM", "enroll", "extractor", "fit"]

logger = logging.getLogger(__name__)

ENROLS_FROM = ("descriptors",)
EM_STEPS = 20

Estimator = MAPClassifier | ISVClassifier


@dataclass(frozen=True)
class _Photos:
    """The descriptors of some photos, as a sequence that reads each from disk when asked."""

    table: Embeddings
    dim: int
    rows: np.ndarray

    @classmethod
    def describe(cls, features: Features, describer: keras.Model) -> "_Photos":
        batches = features.through(describer, "Describing the patches")
        table = Embeddings(batch.reshape(len(batch), -1) for batch in batches)
        return cls(table, describer.output.shape[-1], np.arange(table.count))

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> np.ndarray:
        row = self.rows[index]
        return self.table.read(slice(row, row + 1)).reshape(-1, self.dim)

    def take(self, rows: np.ndarray) -> "_Photos":
        return replace(self, rows=self.rows[rows])


class _Background:
    """All photos' descriptors in chunks; if `centred`, moved so that every photo has one mean.

    Otherwise the mixture spends its components on the classes, where it should find their parts.
    A class that has a component to itself has no offset from it, and so cannot be scored.
    """

    def __init__(self, photos: _Photos, centred: bool) -> None:
        self.photos, self.centred = photos, centred
        self.mean = sum(chunk.mean(1).sum(0) for chunk in self._chunks()) / len(photos)

    def __iter__(self) -> Iterator[np.ndarray]:
        for chunk in self._chunks():
            if self.centred:
                chunk += self.mean - chunk.mean(1, keepdims=True)
            yield chunk.reshape(-1, self.photos.dim)

    def _chunks(self) -> Iterator[np.ndarray]:
        for _, rows in self.photos.table.chunks():
            yield rows.reshape(len(rows), -1, self.photos.dim)


@dataclass(frozen=True)
class _Trial:
    """One patch size, component count and rank, with its scores on held-out photos."""

    options: Patches
    describer: keras.Model
    photos: _Photos
    estimator: Estimator
    scores: np.ndarray
    labels: np.ndarray

    def loss(self) -> float:
        return calibration.temperature(self.scores, self.labels)[1] if len(self.labels) else 0.0

    def log(self) -> None:
        logger.info(
            "Patches of %d pixels, %d components%s: %.1f%% of held-out photos right, log loss %.3f",
            *self.options.patch_size,
            *self.options.components,
            f", rank {self.options.rank[0]}" if isinstance(self.estimator, ISVClassifier) else "",
            100 * np.mean(self.scores.argmax(1) == self.labels),
            self.loss(),
        )


def fit(job: Job) -> Result:
    """Keep the settings that do best on held-out photos, and fit them on all."""
    best = min(_trials(job), key=_Trial.loss)
    classes, photos = job.features.classes, best.photos
    estimator = best.estimator.fit(photos, job.features.labels)
    some = _scores(estimator, photos.take(np.arange(len(photos))[:256]), len(classes))
    decision = calibration.calibrate(best.scores, best.labels, some, job.settings.target_accuracy)

    if job.enrolment is not None:
        if isinstance(estimator, ISVClassifier):
            estimator.set_params(subspace_init=estimator.subspace_, max_iter=0)
        estimator.fit(_Photos.describe(job.enrolment, best.describer), job.enrolment.labels)
        decision = calibration.extend(decision, classes, job.enrolment.classes)
        classes = job.enrolment.classes
    state = estimator.get_state()
    readout = _readout(classes, _encoder(best.describer, state), decision, state)
    held = job.in_order(best.scores, _held_out(job))
    return Result(readout, replace(job.settings, patches=best.options), held)


def enroll(
    readout: Readout, photos: Iterable[Arrays], names: list[str], former: Former = ()
) -> Readout:
    """Add photos to the classes that they name. The mixture and the subspace stay as they are."""
    if former:
        raise NotImplementedError("a class's offset cannot forget a photo")
    classes = sorted({*readout.classes, *names})
    index = {name: at for at, name in enumerate(classes)}
    kind = ISVClassifier if "subspace" in readout.statistics else MAPClassifier
    known = np.array([index[name] for name in readout.classes])
    estimator = kind.from_state({**readout.statistics, "classes": known})
    estimator.enroll([photo["descriptors"] for photo in photos], [index[name] for name in names])
    decision = calibration.extend(readout.decision, readout.classes, classes)
    return _readout(classes, readout.encoder, decision, estimator.get_state())


def _held_out(job: Job) -> calibration.HeldOut:
    has_dev = any(example.split == "val" for example in job.features.examples)
    return job.held_out(cross_validate=is_closed_form(job.settings) and not has_dev)


def _trials(job: Job) -> Iterator[_Trial]:
    options, seed, labels = job.settings.patches, job.settings.seed, job.features.labels
    narrow = ldcnn.train(job) if options.ldcnn else None
    held_out = _held_out(job)
    truth = calibration.scored(labels, held_out)
    classes, devices = len(job.features.classes), job.features.devices

    for size in options.patch_size:
        describer = keras.Model(*descriptors.describe(job, size, narrow))
        devices.follow_chief(describer.weights)  # their statistics must share one set of axes
        photos = _Photos.describe(job.features, describer)
        # A mixture sees no label, so all folds can share it.
        for ubm in _mixtures(photos, options, seed, devices):
            components = ubm.n_components
            for rank in options.rank if _has_sessions(job) else options.rank[:1]:
                estimator = _estimator(job, ubm, rank)
                held = [np.zeros((0, classes), np.float32)]
                for train, score in held_out:
                    fitted = clone(estimator).fit(photos.take(train), labels[train])
                    held.append(_scores(fitted, photos.take(score), classes))
                tried = replace(options, patch_size=(size,), components=(components,), rank=(rank,))
                trial = _Trial(tried, describer, photos, estimator, np.concatenate(held), truth)
                if tried != options and held_out:
                    trial.log()
                yield trial


def _mixtures(
    photos: _Photos, options: Patches, seed: int, devices: Devices
) -> Iterator[FrozenEstimator]:
    """Yield a background model of each size that there are descriptors enough for."""
    each = len(photos[0])
    source = _Background(photos, options.centred_ubm and each > 1)
    sizes = [size for size in options.components if size <= each * len(photos)]
    for size in sizes or [min(options.components)]:  # which the UBM then refuses
        with devices.scope():
            ubm = UBM(size, EM_STEPS, random_state=seed).fit(source)
        yield FrozenEstimator(ubm)


def _has_sessions(job: Job) -> bool:
    return "rank" in used_options(job.settings)


def _estimator(job: Job, ubm: FrozenEstimator, rank: int) -> Estimator:
    unit = job.settings.patches.unit_offsets
    if not _has_sessions(job):
        return MAPClassifier(ubm, normalize=unit)
    return ISVClassifier(ubm, rank=rank, normalize=unit, random_state=job.settings.seed)


def _scores(estimator: Estimator, photos: _Photos, classes: int) -> np.ndarray:
    """Return scores (photos, classes). A class that the estimator has not met ties for last."""
    known = estimator.decision_function(photos)
    if known.ndim == 1:  # only differences between a photo's scores matter
        known = np.stack([np.zeros_like(known), known], axis=1)
    scores = np.repeat(known.min(1, keepdims=True), classes, axis=1)
    scores[:, estimator.classes_] = known
    return scores


def _encoder(describer: keras.Model, state: Arrays) -> keras.Model:
    rank = state["subspace"].shape[1] if "subspace" in state else 0
    layer = Supervector(len(state["means"]), rank)
    supervector = layer(describer.output)
    layer.set_weights([state[weight.name] for weight in layer.weights])
    embedding = keras.layers.UnitNormalization()(keras.layers.Flatten()(supervector))
    outputs = {"descriptors": describer.output, "embedding": embedding, "supervector": supervector}
    return keras.Model(describer.input, outputs, name="encoder")


def _readout(
    classes: list[str], encoder: keras.Model, decision: Decision, state: Arrays
) -> Readout:
    layer = LinearScores(len(classes), bool(state["normalize"]))
    inputs = named_inputs({"supervector": state["means"].shape})
    scorer = keras.Model(inputs, layer(inputs["supervector"]), name="scorer")
    layer.set_weights([state["offsets"]])
    return Readout(classes, encoder, scorer, decision, state)
