"""Gaussian mixture models of local descriptors.

`mixture`, `sessions` and `scoring` hold the maths as TensorFlow functions. The estimators load on
first use, so that a model that only calls those functions does not need scikit-learn.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from keras_cooc.gmm.classifiers import ISVClassifier, MAPClassifier
    from keras_cooc.gmm.ubm import UBM

__all__ = ["UBM", "ISVClassifier", "MAPClassifier"]

_MODULES = {"UBM": "ubm", "ISVClassifier": "classifiers", "MAPClassifier": "classifiers"}


def __getattr__(name: str) -> type:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
