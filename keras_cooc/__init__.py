"""Tell look-alike classes apart with co-occurrence features and local-feature models."""

from keras_cooc.system.process import contained_imports

with contained_imports():
    from keras_cooc import gmm
    from keras_cooc.api import enroll, evaluate, explain, export, fit, load
    from keras_cooc.errors import CoocError
    from keras_cooc.evaluation.metrics import Evaluation
    from keras_cooc.layers import CoOccurrence, CoOccurrenceBlock
    from keras_cooc.model.classifier import Classifier, Prediction

__all__ = [
    "Classifier",
    "CoOccurrence",
    "CoOccurrenceBlock",
    "CoocError",
    "Evaluation",
    "Prediction",
    "enroll",
    "evaluate",
    "explain",
    "export",
    "fit",
    "gmm",
    "load",
]
