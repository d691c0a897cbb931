"""Putting the chosen last layer on an encoder that gives one vector a photo."""

from collections.abc import Iterable
from dataclasses import replace

import keras
import numpy as np

from keras_cooc.distribute.devices import Arrays
from keras_cooc.features.embeddings import Embeddings
from keras_cooc.features.extraction import Features
from keras_cooc.heads import combined, cosine, hyperplanes
from keras_cooc.heads.readout import Readout
from keras_cooc.methods.job import Job

# The outputs of a classifier that `enroll` needs for each new photo.
ENROLS_FROM = ("embedding",)


def fit(encoder: keras.Model, job: Job, supervised: bool = False) -> Readout:
    """Fit the head on the training and validation photos together.

    Args:
        encoder: From named features to `embedding`.
        job: The fit.
        supervised: Whether the encoder has learned from the labels of the training photos, so
            that only the validation photos can calibrate the head.
    """
    kind, seed = job.settings.training.head, job.settings.seed
    features, embeddings = job.features, embed(encoder, job.features)
    held_out = job.held_out(cross_validate=not supervised)
    readout = cosine.fit(encoder, embeddings, features.classes, features.labels, held_out, seed)

    if job.enrolment is not None:
        features, embeddings, held_out = job.enrolment, embed(encoder, job.enrolment), []
        names = [example.label for example in features.examples]
        readout = cosine.enroll(readout, embeddings.read(), names, keep=False)
    if kind == "cosine":
        return readout
    scorer, decision = hyperplanes.fit(kind, embeddings, features.labels, held_out, seed)
    return replace(readout, scorer=scorer, decision=decision)


def enroll(readout: Readout, photos: Iterable[Arrays], names: list[str]) -> Readout:
    """Add photos to the classes that they name. A dense or SVM head gives way to the cosine's."""
    head = combined if readout.terms else cosine
    return head.enroll(readout, np.stack([photo["embedding"] for photo in photos]), names)


def embed(encoder: keras.Model, features: Features) -> Embeddings:
    """Return the photos' embeddings."""
    batches = features.through(encoder, "Encoding the photos")
    return Embeddings(batch["embedding"] for batch in batches)
