"""The one evaluation, of a fit and of a saved model alike."""

import itertools
from dataclasses import replace

import numpy as np

from keras_cooc.data.notes import name_some
from keras_cooc.data.partition import Partition
from keras_cooc.distribute.devices import Arrays
from keras_cooc.evaluation.metrics import Evaluation
from keras_cooc.heads.readout import Readout
from keras_cooc.model.memory import UNKNOWN, Recalled
from keras_cooc.settings import Settings, is_closed_form
from keras_cooc.system.text import count


def fair(held: np.ndarray, settings: Settings) -> np.ndarray:
    """Return the held-out scores, or only NaN if those photos had a say in gradient descent."""
    return held if is_closed_form(settings) else np.full_like(held, np.nan)


def tested(readout: Readout, answers: Recalled, photos: Partition, held: np.ndarray) -> Evaluation:
    """Score the test photos, each if possible by a model that has not learned it.

    Args:
        readout: The model's.
        answers: Its `scores` of the test photos, and which of those it has learned.
        photos: The evaluation has their notes, and then its own.
        held: The scores of the photos that the model learned, from when they were held out.
    """
    scores, learned, notes = answers.outputs["scores"], answers.copies != UNKNOWN, []
    earlier = np.full_like(scores, np.nan)
    for row in np.flatnonzero(learned):
        earlier[row] = held[answers.copies[row]]
    replaced = ~np.isnan(earlier).all(1)
    if replaced.any():
        notes.append(
            f"The model learned {replaced.sum():,} of these pictures, so they count with the "
            "answers that cross-validation gave without them."
        )

    groups = {photo.group for photo in itertools.compress(photos.test, learned)} - {None}
    flattered = ~replaced & (learned | [photo.group in groups for photo in photos.test])
    kept, some = np.ones(len(scores), bool), count(flattered.sum(), "photo")
    if flattered.any() and (photos.official or flattered.all()):
        notes.append(f"The figures flatter the model: they include {some} that it has learned.")
    elif flattered.any():
        notes.append(
            f"Left out of the figures: {some} that the model has learned, or their groups."
        )
        kept = ~flattered
    scores = np.where(np.isnan(earlier), scores, earlier)
    decided = readout.decide(scores[kept], answers.vectors[kept].astype(np.float32))
    return replace(_evaluation(readout, decided, photos, kept, notes), learned=int(learned.sum()))


def cross_validated(readout: Readout, held: np.ndarray, photos: Partition) -> Evaluation | None:
    """Score the training photos by the answers that they got when they were held out."""
    kept = ~np.isnan(held).all(1)
    if not kept.any():
        return None
    notes = []
    if alone := sorted({photo.label for photo in itertools.compress(photos.train, ~kept)}):
        notes.append(
            f"Left out of the figures: {count(np.sum(~kept), 'photo')} whose class has no other "
            f"to learn from ({name_some(alone)})."
        )
    photos, decided = replace(photos, test=photos.train), readout.decide(held[kept])
    return replace(_evaluation(readout, decided, photos, kept, notes), cross_validated=True)


def _evaluation(
    readout: Readout, decided: Arrays, photos: Partition, kept: np.ndarray, notes: list[str]
) -> Evaluation:
    answers = {name: np.asarray(x) for name, x in decided.items()}
    return Evaluation(
        readout.classes,
        list(itertools.compress(photos.test, kept)),
        answers["probabilities"],
        answers["doubtful"] > 0,
        photos.unreadable,
        photos.notes + notes,
        unknown=answers["unknown"] > 0,
        left_out=photos.left_out + int(np.sum(~kept)),
    )
