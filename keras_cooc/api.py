"""The verbs that users call, one for each command."""

import logging
import os
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from keras_cooc import partition
from keras_cooc.classifier import Classifier, require_vacant
from keras_cooc.data import Example
from keras_cooc.engine import Arrays
from keras_cooc.errors import PhotoError, SettingsError
from keras_cooc.partition import Data
from keras_cooc.reports.metrics import Evaluation
from keras_cooc.settings import resolve

logger = logging.getLogger(__name__)

PathLike = str | os.PathLike[str]


def fit(
    data: Data,
    method: str | None = None,
    backbone: str | None = None,
    preset: str | None = None,
    *,
    data_dir: PathLike | None = None,
    out: PathLike | None = None,
    **options: Any,
) -> Classifier:
    """Learn to tell the classes of `data` apart.

    Args:
        data: A folder of class folders, a table of paths and labels, "cub", "food100", "fish",
            "demo", "tfds:NAME", or a `keras_cooc.data.Listing`.
        method: "cooc" (the default), "gmm", "isv" or "linear".
        backbone: A name in `settings.BACKBONES`; by default "dinov2-small".
        preset: A name in `settings.PRESETS`. Every other argument overrides it.
        data_dir: An unpacked copy of a named data set.
        out: A new folder to save the model and its report in.
        **options: Any other field of the dataclasses in `keras_cooc.settings`.

    Returns:
        The classifier. Its held-out accuracy is `model.record.figures["top1"]`.
    """
    from keras_cooc import fitting  # predicting should not wait for the solvers to load

    named = {"method": method, "backbone": backbone}
    options |= {name: value for name, value in named.items() if value is not None}
    if isinstance(options.get("weights"), os.PathLike):
        options["weights"] = os.fspath(options["weights"])
    try:
        settings = resolve(preset, **options)
    except ValueError as error:
        raise SettingsError(str(error)) from None
    if out is not None:
        require_vacant(out)

    listing = partition.listing_of(data, data_dir, settings.seed)
    model, _ = fitting.fit(partition.for_fit(listing, settings.seed), settings)
    if out is not None:
        model.save(out)
    return model


def load(path: PathLike) -> Classifier:
    """Read a saved model. No code from it is run."""
    return Classifier.load(path)


def evaluate(
    model: Classifier | PathLike, data: Data, *, data_dir: PathLike | None = None
) -> Evaluation:
    """Score a model on the test photos of `data`.

    Data with no test or validation split is scored on every photo that the model has not learned
    from. Classes are matched by name.
    """
    model = _classifier(model)
    listing = partition.listing_of(data, data_dir, model.record.settings.seed)
    photos = partition.for_evaluation(listing, model.classes, model.learned)
    answers = list(_outputs(model, photos.test, ("probabilities", "doubtful")))
    probabilities = np.stack([answer["probabilities"] for answer in answers])
    doubtful = np.array([answer["doubtful"] for answer in answers], bool)
    return Evaluation(
        model.classes, photos.test, probabilities, doubtful, photos.unreadable, photos.notes
    )


def enroll(
    model: Classifier | PathLike, data: Data, *, data_dir: PathLike | None = None
) -> Classifier:
    """Return a new model that also knows the classes of `data`, from one or a few photos each.

    Photos of a class that the model has already are added to it. Nothing is trained again, and
    the earlier photos are not needed.
    """
    from keras_cooc.methods import METHODS

    model = _classifier(model)
    listing = partition.listing_of(data, data_dir, model.record.settings.seed)
    photos = partition.for_enrolment(listing).enrol
    method = METHODS[model.record.settings.method]
    outputs = _outputs(model, photos, method.ENROLS_FROM)
    head = method.enroll(model.head, outputs, [example.label for example in photos])
    learned = model.learned | {str(example.digest) for example in photos}
    # The figures of the fit say nothing about the new classes.
    return Classifier(model.backbone, head, replace(model.record, figures={}), learned)


def _classifier(model: Classifier | PathLike) -> Classifier:
    return model if isinstance(model, Classifier) else load(model)


def _outputs(model: Classifier, photos: list[Example], names: tuple[str, ...]) -> Iterator[Arrays]:
    for result in model.run(photos, names):
        if isinstance(result, PhotoError):  # it has changed since the survey read it
            raise result
        yield result
