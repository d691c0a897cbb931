"""The frozen backbone's features of a set of photos, computed once and read back in batches."""

import copy
import functools
import itertools
import logging
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_cooc import pixels
from keras_cooc.data import Example
from keras_cooc.distribute.devices import ALONE, Arrays, Devices
from keras_cooc.features.engine import Engine
from keras_cooc.features.store import BUDGET_VARIABLE, FeatureCache, fingerprint
from keras_cooc.system.parallel import batched, map_ahead
from keras_cooc.system.progress import progress

logger = logging.getLogger(__name__)

_HALF_MAX = float(np.finfo(np.float16).max)
# Workers send each other about this much at a time, and no more than so many batches.
_PARCEL_BYTES = 2**25
_PARCEL_BATCHES = 8


@functools.lru_cache(maxsize=1)  # a stage validates one model after each epoch
def _graph(model: keras.Model) -> Callable:
    return tf.function(model, input_signature=[input_specs(model)], autograph=False)


def input_specs(model: keras.Model) -> dict[str, tf.TensorSpec]:
    """Return the signature of a model whose inputs are named features."""
    return {name: tf.TensorSpec(x.shape) for name, x in model.input.items()}


@dataclass(frozen=True)
class Sample:
    """A photo as it is, or its mirror image: the one augmentation that a cache can hold whole."""

    example: Example
    mirrored: bool = False

    @property
    def key(self) -> str:
        return f"{self.example.digest}-mirrored" if self.mirrored else str(self.example.digest)

    def load(self, side: int) -> np.ndarray:
        square = pixels.load(self.example, side)
        return square[:, ::-1] if self.mirrored else square


def samples_of(examples: Sequence[Example], augment: bool = False) -> list[Sample]:
    """Return each photo as it is, and then, with `augment`, each one's mirror image."""
    samples = [Sample(example) for example in examples]
    if augment:
        samples += [Sample(example, mirrored=True) for example in examples]
    return samples


class Features:
    """The features of `samples`, which are in the cache as far as its budget allows.

    Args:
        backbone: A model from pixels to a dict of features.
        samples: The photos, with their digests.
        name: Begins the name of the cache's folder.
        details: Whatever changes the features and shows in neither weights nor shapes.
        devices: Each worker runs the backbone on its share of the photos, and caches all.
        fill: Whether to run the backbone now, or leave that to a later call of `fill`.
    """

    def __init__(
        self,
        backbone: keras.Model,
        samples: Sequence[Sample],
        name: str,
        details: object = None,
        devices: Devices = ALONE,
        fill: bool = True,
    ) -> None:
        self.samples, self.devices = list(samples), devices
        self.shapes = {name: tuple(x.shape[1:]) for name, x in backbone.output.items()}
        self.engine = Engine(backbone, len(self.samples), devices)
        self.cache = FeatureCache(f"{name}-{fingerprint(backbone, details, self.engine.policy)}")
        if fill:
            self.fill()

    def __len__(self) -> int:
        return len(self.samples)

    @property
    def examples(self) -> list[Example]:
        return [sample.example for sample in self.samples]

    @property
    def classes(self) -> list[str]:
        return sorted({example.label for example in self.examples})

    @property
    def labels(self) -> np.ndarray:
        """Each row's index in `classes`."""
        index = {name: at for at, name in enumerate(self.classes)}
        return np.array([index[example.label] for example in self.examples])

    def take(self, rows: Iterable[int]) -> "Features":
        """Return the features of some of the samples."""
        return self.of([self.samples[row] for row in rows])

    def of(self, samples: list[Sample]) -> "Features":
        """Return the same backbone's features of other samples."""
        part = copy.copy(self)
        part.samples = samples
        return part

    def read(self, rows: Iterable[int], names: Iterable[str]) -> Arrays:
        """Return the named features of some rows, each a float32 array (rows, ...)."""
        halves = self._halves([self.samples[row] for row in rows], list(names))
        with tf.device("CPU"):  # ten times as fast as NumPy's cast
            return {name: tf.cast(half, tf.float32).numpy() for name, half in halves.items()}

    def batches(self, names: Iterable[str], size: int = 16) -> Iterator[Arrays]:
        """Yield the named features of all samples in order, reading ahead."""
        names = list(names)
        rows = batched(range(len(self)), size)
        return map_ahead(lambda some: self.read(some, names), rows, threads=1)

    def through(self, model: keras.Model, description: str) -> Iterator[Any]:
        """Yield, batch by batch, the outputs of a model whose inputs are named features."""
        with progress(description, len(self)) as advance:
            for batch in self.batches(model.input):
                outputs = tf.nest.map_structure(np.asarray, _graph(model)(batch))
                advance(len(next(iter(batch.values()))))
                yield outputs

    def _halves(self, samples: list[Sample], names: list[str]) -> Arrays:
        found = {sample.key: self.cache.get(sample.key, names) for sample in samples}
        known = {key: features for key, features in found.items() if features is not None}
        known |= self._compute([sample for sample in samples if sample.key not in known])
        return {name: np.stack([known[sample.key][name] for sample in samples]) for name in names}

    def fill(self) -> None:
        """Run the backbone on the samples that the cache lacks."""
        missing = list({s.key: s for s in self.samples if s.key not in self.cache}.values())
        each = 2 * sum(map(math.prod, self.shapes.values()))
        fitting = self.cache.reserve(each * len(missing)) // each
        if fitting < len(missing):
            logger.warning(
                "The feature cache has no room for %d of %d photos, so they go through the "
                "backbone on every pass. Free some disk, or raise %s.",
                len(missing) - fitting,
                len(self),
                BUDGET_VARIABLE,
            )
        if self.devices.workers > 1:
            self._pool({sample.key for sample in missing}, each)
        elif fitting:
            with progress("Running the backbone", fitting) as advance:
                for _ in self._compute(missing[:fitting]):
                    advance(1)

    def _pool(self, missing: set[str], photo_bytes: int) -> None:
        """Have each sample that a worker lacks sent round by its owner, who may have it cached."""
        devices, samples = (
            self.devices,
            list({sample.key: sample for sample in self.samples}.values()),
        )
        lacks = devices.exchange({"lacks": np.array([sample.key in missing for sample in samples])})
        shares: list[list[Sample]] = [[] for _ in range(devices.workers)]
        for sample in itertools.compress(
            samples, np.any([each["lacks"] for each in lacks], axis=0)
        ):
            shares[devices.owner(sample.example.name)].append(sample)
        if not any(shares):
            return

        batches = np.clip(_PARCEL_BYTES // (photo_bytes * self.engine.batch), 1, _PARCEL_BATCHES)
        size = int(batches) * self.engine.batch
        rounds = list(itertools.zip_longest(*(batched(s, size) for s in shares), fillvalue=[]))

        def pack(parcels: Sequence[list[Sample]]) -> Arrays:
            mine = parcels[devices.worker]
            return self._halves(mine, list(self.shapes)) if mine else {}

        with progress("Running the backbone", sum(map(len, shares))) as advance:
            for parcels, packed in zip(rounds, map_ahead(pack, rounds, threads=1), strict=True):
                for parcel, halves in zip(parcels, devices.exchange(packed), strict=True):
                    for row, sample in enumerate(parcel):
                        if sample.key not in self.cache:
                            self.cache.put(sample.key, {n: half[row] for n, half in halves.items()})
                    advance(len(parcel))

    def _compute(self, samples: list[Sample]) -> Iterator[tuple[str, Arrays]]:
        side = self.engine.backbone.input.shape[1]
        squares = map_ahead(lambda sample: sample.load(side), samples)
        batches = batched(zip(samples, squares, strict=True), self.engine.batch)
        for batch in map_ahead(self._store, batches, threads=2):
            yield from batch

    def _store(self, batch: list[tuple[Sample, np.ndarray]]) -> list[tuple[str, Arrays]]:
        features = self.engine(np.stack([square for _, square in batch]))
        with tf.device("CPU"):
            halves = {
                name: tf.cast(tf.clip_by_value(value, -_HALF_MAX, _HALF_MAX), tf.float16).numpy()
                for name, value in features.items()
            }
        photos = [
            (sample.key, {name: half[row] for name, half in halves.items()})
            for row, (sample, _) in enumerate(batch)
        ]
        for key, photo in photos:
            self.cache.put(key, photo)
        return photos
