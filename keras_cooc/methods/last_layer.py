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
from keras_cooc.methods.job import Job, Result
from keras_cooc.settings import is_closed_form

# The outputs of a classifier that `enroll` needs for each new photo.
ENROLS_FROM = ("embedding",)


def fit(encoder: keras.Model, job: Job) -> Result:
    """Fit the head on the training and validation photos together.

    If `encoder`, from named features to `embedding`, has learned from the labels of the training
    photos, only the validation photos can calibrate the head.
    """
    settings, features, embeddings = job.settings, job.features, embed(encoder, job.features)
    held_out = job.held_out(cross_validate=is_closed_form(settings))
    labels = features.labels
    readout, held = cosine.fit(encoder, embeddings, features.classes, labels, held_out, settings)

    if job.enrolment is not None:
        features, embeddings, held_out = job.enrolment, embed(encoder, job.enrolment), []
        names = [example.label for example in features.examples]
        readout = cosine.enroll(readout, embeddings.read(), names, keep=False)
    if settings.training.head != "cosine":
        scorer, decision, held = hyperplanes.fit(embeddings, features.labels, held_out, settings)
        readout = replace(readout, scorer=scorer, decision=decision)
    return Result(readout, settings, job.in_order(held, held_out))


def enroll(
    readout: Readout, photos: Iterable[Arrays], names: list[str], former: cosine.Former = ()
) -> Readout:
    """Add photos to the classes that they name. A dense or SVM head gives way to the cosine's."""
    head = combined if readout.terms else cosine
    return head.enroll(readout, np.stack([photo["embedding"] for photo in photos]), names, former)


def embed(encoder: keras.Model, features: Features) -> Embeddings:
    """Return the photos' embeddings."""
    batches = features.through(encoder, "Encoding the photos")
    return Embeddings(batch["embedding"] for batch in batches)
