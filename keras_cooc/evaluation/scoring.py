"""The one evaluation, of a fit and of a saved model alike."""

from collections.abc import Iterable

import numpy as np

from keras_cooc.data.partition import Partition
from keras_cooc.distribute.devices import Arrays
from keras_cooc.evaluation.metrics import Evaluation

# What `score` needs of a classifier's outputs.
OUTPUTS = ("probabilities", "doubtful")


def score(classes: list[str], answers: Iterable[Arrays], photos: Partition) -> Evaluation:
    """Compare a classifier's `OUTPUTS` for each of the test photos with their labels."""
    answers = list(answers)
    probabilities = np.stack([answer["probabilities"] for answer in answers])
    doubtful = np.array([answer["doubtful"] for answer in answers], bool)
    return Evaluation(
        classes, photos.test, probabilities, doubtful, photos.unreadable, photos.notes
    )
