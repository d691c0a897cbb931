"""Linear scoring of images against enrolled classes, in TensorFlow operations."""

import tensorflow as tf

from keras_cooc.gmm.mixture import Statistics
from keras_cooc.gmm.sessions import Subspace, session_posterior


def compensate(statistics: Statistics, subspace: Subspace | None = None) -> tf.Tensor:
    """Describe each image by (g − N W x) / T, (images, components, dim).

    That is its deviation from the background model for each of its T descriptors, less what its
    session explains. An image whose descriptors all have zero weight gives zeros.
    """
    counts, deviations = statistics
    if subspace is not None:
        factors, _ = session_posterior(subspace, statistics)
        deviations -= counts[..., None] * tf.einsum("jr,cmr->jcm", factors, subspace.loadings)
    return deviations * tf.math.reciprocal_no_nan(tf.reduce_sum(counts, axis=1))[:, None, None]


def linear_scores(compensated: tf.Tensor, offsets: tf.Tensor, normalize: bool = False) -> tf.Tensor:
    """Score `compensate`'s result against whitened offsets (classes, components, dim).

    Returns (images, classes). With `normalize`, each offset counts as if it had unit length.
    """
    scores = tf.einsum("jcm,kcm->jk", compensated, offsets)
    if normalize:
        lengths = tf.sqrt(tf.reduce_sum(tf.square(offsets), axis=(1, 2)))
        return tf.math.divide_no_nan(scores, lengths)
    return scores
