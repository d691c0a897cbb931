"""Checks of the estimators' settings and labels."""

from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.utils import column_or_1d

from keras_cooc.errors import DataError, SettingsError


def check_integer(name: str, value: Any, least: int) -> None:
    if not isinstance(value, Integral) or int(value) < least:
        raise SettingsError(f"{name} must be an integer of at least {least}; got {value!r}")


def check_positive(name: str, value: Any, *, or_zero: bool = False) -> None:
    if not isinstance(value, Real) or not (0 < float(value) < np.inf or (or_zero and value == 0)):
        expected = "zero or a positive number" if or_zero else "a positive number"
        raise SettingsError(f"{name} must be {expected}; got {value!r}")


def check_start(name: str, value: Any, shape: tuple[int, ...]) -> np.ndarray | None:
    """Copy a starting value, if there is one, to float64."""
    if value is None:
        return None
    array = np.array(value, np.float64)
    if array.shape != shape:
        raise SettingsError(f"{name} must have shape {shape}; got {array.shape}")
    if not np.isfinite(array).all():
        raise SettingsError(f"{name} contains NaN or infinity")
    return array


def check_labels(y: Any, images: int, known: np.ndarray | None = None) -> np.ndarray:
    """Check for one class label an image, of the same kind as the `known` ones.

    scikit-learn's own check takes one image a class, which is usual here, for a mistake.
    """
    if y is None:
        raise DataError("A classifier requires y to be passed, but the target y is None")
    y = column_or_1d(y, warn=True)
    if len(y) != images:
        raise DataError(f"X has {images} images, but y has {len(y)} labels")
    labels = {*y.tolist(), *([] if known is None else known.tolist())}
    if any(isinstance(label, float) and not label.is_integer() for label in labels):
        raise DataError("Unknown label type: y has continuous or missing values, not classes")
    if None in labels or len({isinstance(label, str) for label in labels}) > 1:
        raise DataError("Labels, with those already enrolled, must be all strings or all numbers")
    return y
