"""The statistics of descriptors under a diagonal Gaussian mixture, in TensorFlow operations."""

import math
from typing import NamedTuple

import numpy as np
import tensorflow as tf


class Mixture(NamedTuple):
    """`weights` (components,), and `means` and `variances` (components, dim)."""

    weights: tf.Tensor
    means: tf.Tensor
    variances: tf.Tensor


class Statistics(NamedTuple):
    """What each image's descriptors o, with responsibilities γ, add up to.

    `counts` (images, components) is Σ γ. `deviations` (images, components, dim) is
    Σ γ (o − mean) / σ: the first-order statistics, centred and whitened.
    """

    counts: tf.Tensor
    deviations: tf.Tensor


class Quadratic(NamedTuple):
    """A mixture's log-densities as one matrix product: [1, x, x²] @ `coefficients`.

    x is a descriptor less `centre` (dim,), since squaring a large common offset would leave
    float32 no digits for the rest. `coefficients` is (1 + 2 dim, components).
    """

    centre: tf.Tensor
    coefficients: tf.Tensor


def quadratic(mixture: Mixture) -> Quadratic:
    """Expand log(weight × density) of every component."""
    weights, means, variances = map(tf.convert_to_tensor, mixture)
    # Measured from one mean, so that a feature on which all agree is centred exactly.
    centre = means[0] + tf.reduce_sum(weights[:, None] * (means - means[0]), axis=0)
    means -= centre
    log_weights = tf.math.log(tf.maximum(weights, np.finfo(weights.dtype.as_numpy_dtype).tiny))
    spread = tf.square(means) / variances + tf.math.log(variances) + math.log(2 * math.pi)
    constant = log_weights - 0.5 * tf.reduce_sum(spread, axis=1)
    coefficients = tf.concat([constant[:, None], means / variances, -0.5 / variances], axis=1)
    return Quadratic(centre, tf.transpose(coefficients))


def _powers(centred: tf.Tensor) -> tf.Tensor:
    return tf.concat([tf.ones_like(centred[..., :1]), centred, tf.square(centred)], axis=-1)


def moments(form: Quadratic, descriptors: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Run the E step on descriptors (descriptors, dim).

    Returns Σ γ [1, x, x²] about `form.centre`, (components, 1 + 2 dim), and the summed
    log-likelihood.
    """
    powers = _powers(descriptors - form.centre)
    log_joint = tf.matmul(powers, form.coefficients)
    responsibilities = tf.nn.softmax(log_joint)
    # p(x) = p(x, c) / p(c | x) for any c. The likeliest cannot underflow, and this spares
    # a second round of exponentials.
    log_likelihood = tf.reduce_max(log_joint, 1) - tf.math.log(tf.reduce_max(responsibilities, 1))
    return tf.matmul(responsibilities, powers, transpose_a=True), tf.reduce_sum(log_likelihood)


def statistics(
    mixture: Mixture, descriptors: tf.Tensor, weights: tf.Tensor | None = None
) -> Statistics:
    """Sum up each image of a batch (images, descriptors, dim).

    `weights` (images, descriptors) says how many times each descriptor counts; padding gets 0.
    """
    form = quadratic(mixture)
    centred = descriptors - form.centre
    responsibilities = tf.nn.softmax(tf.tensordot(_powers(centred), form.coefficients, 1))
    if weights is not None:
        responsibilities *= weights[..., None]
    counts = tf.reduce_sum(responsibilities, axis=1)
    sums = tf.matmul(responsibilities, centred, transpose_a=True)
    deviations = sums - counts[..., None] * (mixture.means - form.centre)
    return Statistics(counts, deviations * tf.math.rsqrt(mixture.variances))
