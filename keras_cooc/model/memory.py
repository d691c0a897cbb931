"""What a classifier remembers of each photo that it learned from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import keras
import numpy as np

from keras_cooc.data import Example, twins
from keras_cooc.data.duplicates import SIDE
from keras_cooc.data.twins import Fingerprints
from keras_cooc.distribute.devices import Arrays
from keras_cooc.layers import Familiarity

UNKNOWN = -1


class Recalled(NamedTuple):
    """What a classifier makes of some photos.

    Attributes:
        outputs: Some of its named outputs, with a row for each photo.
        vectors: Those that its memory would keep.
        copies: Each photo's row of the memory, or that of the one that it copies; or `UNKNOWN`.
    """

    outputs: Arrays
    vectors: np.ndarray
    copies: np.ndarray


@dataclass(frozen=True)
class Memory:
    """Enough to know a photo or its copy again, and to say how the model did without it.

    Attributes:
        digests: Of the files.
        labels: Each photo's class, as an index; or `UNKNOWN`.
        groups: A number for each photo, which those of one group share.
        fingerprints: For finding copies.
        held: Each photo's scores (photos, classes) from a model that had not learned it. NaN for a
            photo that could not be held out, and for classes that came later.
    """

    digests: list[str]
    labels: np.ndarray
    groups: np.ndarray
    fingerprints: Fingerprints
    held: np.ndarray

    @classmethod
    def of(
        cls, photos: Sequence[Example], classes: list[str], vectors: np.ndarray, held: np.ndarray
    ) -> "Memory":
        """Remember surveyed photos, given their `twins.shortened` vectors."""
        index = {name: at for at, name in enumerate(classes)}
        labels = np.array([index.get(photo.label, UNKNOWN) for photo in photos], int)
        fingerprints = Fingerprints(twins.outlines_of(photos), vectors)
        _, groups = np.unique([photo.group or photo.key for photo in photos], return_inverse=True)
        return cls([str(photo.digest) for photo in photos], labels, groups, fingerprints, held)

    @property
    def scored(self) -> np.ndarray:
        """Whether each photo has held-out scores, and a class."""
        return ~np.isnan(self.held).all(1) & (self.labels != UNKNOWN)

    def recognise(self, photos: Sequence[Example], vectors: np.ndarray) -> np.ndarray:
        """Return the row of each photo, or of the one that it is a copy of; or `UNKNOWN`."""
        rows = {digest: row for row, digest in enumerate(self.digests)}
        found = np.array([rows.get(str(photo.digest), UNKNOWN) for photo in photos], int)
        others, known = np.flatnonzero(found == UNKNOWN), len(self.digests)
        if known and len(others):
            new = Fingerprints(twins.outlines_of(photos), vectors).take(others)
            for copy, original in reversed(twins.find(self.fingerprints.join(new), known)):
                found[others[copy - known]] = original
        return found

    def familiarity(self, backbone: keras.Model) -> Familiarity | None:
        """Return the layer that tells these photos' kind from others."""
        if not self.fingerprints.vectors.size:
            return None
        from keras_cooc.heads import familiarity  # `predict` should not wait for the solvers

        size = backbone.output["pooled"].shape[1]
        return familiarity.fit(self.fingerprints.vectors, self.labels, self.groups, size)

    def take(self, rows: np.ndarray) -> "Memory":
        digests = [self.digests[row] for row in rows]
        fingerprints = self.fingerprints.take(rows)
        return Memory(digests, self.labels[rows], self.groups[rows], fingerprints, self.held[rows])

    def join(self, more: "Memory") -> "Memory":
        return Memory(
            self.digests + more.digests,
            np.concatenate([self.labels, more.labels]),
            np.concatenate([self.groups, more.groups + self.groups.max(initial=-1) + 1]),
            self.fingerprints.join(more.fingerprints),
            np.concatenate([self.held, more.held]),
        )

    def among(self, old: list[str], new: list[str]) -> "Memory":
        """Return this memory of the `old` classes in terms of the `new` ones."""
        index = {name: at for at, name in enumerate(new)}
        moved = np.array([*(index.get(name, UNKNOWN) for name in old), UNKNOWN])
        held = np.full((len(self.digests), len(new)), np.nan, np.float32)
        staying = np.flatnonzero(moved != UNKNOWN)
        held[:, moved[staying]] = self.held[:, staying]
        return replace(self, labels=moved[self.labels], held=held)

    def to_arrays(self) -> Arrays:
        arrays = {"labels": self.labels, "groups": self.groups, "held": self.held}
        arrays |= self.fingerprints._asdict()
        learned = np.frombuffer(" ".join(self.digests).encode(), np.uint8)
        return {"learned": learned, **{f"learned_{name}": x for name, x in arrays.items()}}

    @classmethod
    def pop_from(cls, arrays: Arrays, classes: int) -> "Memory":
        """Undo `to_arrays`, and remove those from `arrays`. Format 1 has only the digests."""
        digests = arrays.pop("learned").tobytes().decode().split()
        count = len(digests)
        labels = arrays.pop("learned_labels", np.full(count, UNKNOWN))
        groups = arrays.pop("learned_groups", np.arange(count))
        held = arrays.pop("learned_held", np.broadcast_to(np.float32("nan"), (count, classes)))
        outlines = arrays.pop("learned_outlines", np.zeros((count, SIDE, SIDE), np.int8))
        vectors = arrays.pop("learned_vectors", np.zeros((count, 0), np.float16))
        return cls(digests, labels, groups, Fingerprints(outlines, vectors), held)
