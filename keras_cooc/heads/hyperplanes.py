"""The papers' heads: a softmax layer, or one-against-all linear SVMs. Each is one dense layer."""

import keras
import numpy as np
import scipy.linalg
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC

from keras_cooc.features.embeddings import Embeddings
from keras_cooc.heads import calibration
from keras_cooc.heads.calibration import HeldOut, scored
from keras_cooc.heads.readout import named_inputs
from keras_cooc.layers import Decision
from keras_cooc.layers.affine import dense
from keras_cooc.settings import Settings


def fit(
    embeddings: Embeddings,
    labels: np.ndarray,
    held_out: HeldOut,
    settings: Settings,
) -> tuple[keras.Model, Decision, np.ndarray]:
    """Fit a dense or SVM scorer on all rows, calibrated on `held_out`, whose scores come back."""
    kind, seed = settings.training.head, settings.seed
    rows = embeddings.read()
    centre = rows.mean(0)
    rows -= centre
    # At unit variance one strength of regularisation suits every backbone.
    scale = np.float32(np.sqrt(np.einsum("ij,ij->i", rows, rows).mean()) + 1e-12)
    rows /= scale

    # With fewer photos than values, the rows of the Gram matrix's Cholesky factor have the same
    # inner products as the photos, and so give the same solution at a fraction of the size.
    factor = None
    if len(rows) < rows.shape[1]:
        gram = (rows @ rows.T).astype(np.float64)
        gram[np.diag_indices_from(gram)] += 1e-3  # duplicates and centring make it singular
        factor = scipy.linalg.cholesky(gram, lower=True, overwrite_a=True).astype(np.float32)
        del gram
    points = rows if factor is None else factor

    classes = labels.max() + 1
    held = [np.zeros((0, classes), np.float32)]
    for train, score in held_out:
        kernel, bias = _solve(kind, points[train], labels[train], classes, seed)
        held.append(points[score] @ kernel + bias)
    held_scores, held_labels = np.concatenate(held), scored(labels, held_out)

    kernel, bias = _solve(kind, points, labels, classes, seed)
    decision = calibration.calibrate(
        held_scores, held_labels, points @ kernel + bias, settings.target_accuracy
    )
    if factor is not None:
        kernel = rows.T @ scipy.linalg.solve_triangular(factor, kernel, trans="T", lower=True)
    kernel /= scale

    inputs = named_inputs({"embedding": centre.shape})
    scores = dense((kernel, bias - centre @ kernel))(inputs["embedding"])
    return keras.Model(inputs, scores, name="scorer"), decision, held_scores


def _solve(
    kind: str, points: np.ndarray, labels: np.ndarray, classes: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the kernel (size, classes) and the bias. A class with no photo never wins."""
    if kind == "svm":
        model = LinearSVC(C=1.0, tol=1e-2, class_weight="balanced", random_state=seed)
    else:
        model = LogisticRegression(C=100.0, tol=1e-5, max_iter=500, class_weight="balanced")
    model.fit(points, labels)
    weights, intercepts = model.coef_, model.intercept_
    if len(weights) == 1:  # two classes share one hyperplane
        weights, intercepts = np.r_[-weights, weights] / 2, np.r_[-intercepts, intercepts] / 2
    kernel = np.zeros((points.shape[1], classes), np.float32)
    bias = np.full(classes, (points[:256] @ weights.T + intercepts).min(), np.float32)
    kernel[:, model.classes_], bias[model.classes_] = weights.T, intercepts
    return kernel, bias
