"""Inter-session variability, in TensorFlow operations.

Image j of a class has the means m + σ (W x_j + δ): δ is the class's offset, W the loadings of the
session subspace, and x_j the image's session factors. All is whitened, as `Statistics` is. With
counts N_j, deviations g_j and relevance factor r, the likeliest x and δ satisfy

    (X)  L_j x_j = Wᵀ (g_j − N_j δ),  where L_j = I + Wᵀ N_j W
    (Z)  (r + Σ N_j) δ = Σ (g_j − N_j W x_j)

Functions on several classes take their images as (classes, images, ...), padded with zeros.
Their sums over images are (components, classes, ...), which the batched products need.
"""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from keras_cooc.gmm.mixture import Statistics

# A component that holds less of a descriptor than this says nothing about sessions.
_LEAST_COUNT = 1e-3
_MOST_SOLVER_STEPS = 2000


class Subspace(NamedTuple):
    """`loadings` W (components, dim, rank), and `grams` W_cᵀ W_c (components, rank, rank)."""

    loadings: tf.Tensor
    grams: tf.Tensor

    @classmethod
    def from_loadings(cls, loadings: tf.Tensor) -> "Subspace":
        return cls(loadings, tf.matmul(loadings, loadings, transpose_a=True))


def whiten(subspace: tf.Tensor, variances: tf.Tensor) -> Subspace:
    """Prepare U (components × dim, rank), which is in the descriptors' units."""
    loadings = tf.reshape(subspace, (*variances.shape, subspace.shape[-1]))
    return Subspace.from_loadings(loadings * tf.math.rsqrt(variances)[..., None])


def project(subspace: Subspace, deviations: tf.Tensor) -> tf.Tensor:
    """Wᵀ g: (images, components, dim) to (images, rank)."""
    return tf.einsum("jcm,cmr->jr", deviations, subspace.loadings)


def session_posterior(subspace: Subspace, statistics: Statistics) -> tuple[tf.Tensor, tf.Tensor]:
    """Solve (X) at δ = 0: the factors (images, rank), and their covariances L⁻¹."""
    covariances = _covariances(subspace, statistics.counts)
    return tf.linalg.matvec(covariances, project(subspace, statistics.deviations)), covariances


def image_accumulators(
    subspace: Subspace, statistics: Statistics
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """A batch of images' part in one training iteration.

    Returns the factors (images, rank), Σ n (L⁻¹ + x xᵀ) as (components, rank, rank), and
    Σ g xᵀ as (components, dim, rank).
    """
    factors, covariances = session_posterior(subspace, statistics)
    second_moments = covariances + factors[:, :, None] * factors[:, None, :]
    return (
        factors,
        tf.einsum("jc,jrs->crs", statistics.counts, second_moments),
        tf.einsum("jcm,jr->cmr", statistics.deviations, factors),
    )


def class_accumulator(
    subspace: Subspace, relevance: tf.Tensor, counts: tf.Tensor, sums: tf.Tensor, factors: tf.Tensor
) -> tf.Tensor:
    """The part of Σ g xᵀ that the classes' offsets explain: Σ N δ xᵀ, (components, dim, rank).

    `counts` is (classes, images, components), `sums` the summed deviations (components, classes,
    dim), and `factors` (classes, images, rank).
    """
    pooled = _pool(counts, factors)
    # (Z) multiplied out, which never forms the offsets themselves.
    shrunk = _shrinkage(relevance, counts) * pooled
    overlap = tf.matmul(subspace.loadings, tf.matmul(pooled, shrunk, transpose_a=True))
    return tf.matmul(sums, shrunk, transpose_a=True) - overlap


def updated_loadings(second_moments: tf.Tensor, cross: tf.Tensor, counts: tf.Tensor) -> tf.Tensor:
    """The M step, W_c = H_c A_c⁻¹, from the accumulators and total `counts` (components,)."""
    # With fewer images than the rank, rounding alone can leave A indefinite, so it gets a slight
    # ridge. A dead component gets an overwhelming one, which takes its loadings to zero.
    diagonals, epsilon = tf.linalg.diag_part(second_moments), _epsilon(cross)
    ridge = tf.where(counts > _LEAST_COUNT, epsilon * tf.reduce_sum(diagonals, 1), 1 / epsilon)
    return tf.matmul(
        cross, _inverse(tf.linalg.set_diag(second_moments, diagonals + ridge[:, None]))
    )


def enrolled_offsets(
    subspace: Subspace,
    relevance: tf.Tensor,
    counts: tf.Tensor,
    sums: tf.Tensor,
    projections: tf.Tensor,
) -> tuple[tf.Tensor, tf.Tensor]:
    """Solve (X) and (Z) together: the offsets (components, classes, dim), and whether converged.

    `counts` is (classes, images, components), `sums` the summed deviations (components, classes,
    dim), and `projections` each image's Wᵀ g, (classes, images, rank).

    Putting (Z) into (X) leaves a positive definite system in a class's factors. Conjugate
    gradients, preconditioned by L⁻¹, solve it at a cost a step that is linear in the images.
    """
    shrinkage = _shrinkage(relevance, counts)
    covariances = _covariances(subspace, counts)

    def spread(by_component: tf.Tensor) -> tf.Tensor:
        return tf.einsum("kjc,ckr->kjr", counts, shrinkage * by_component)

    def dot(left: tf.Tensor, right: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(left * right, axis=(1, 2), keepdims=True)

    residual = projections - spread(tf.matmul(sums, subspace.loadings))
    direction = tf.linalg.matvec(covariances, residual)
    error = dot(residual, direction)
    goal = error * _epsilon(error) ** 2

    def step(state: _Solver) -> tuple[_Solver]:
        pooled = _pool(counts, state.direction)
        product = state.lifted - spread(tf.matmul(pooled, subspace.grams))
        # A class that has converged stands still while the others finish.
        error = tf.where(state.error > goal, state.error, tf.zeros_like(goal))
        length = tf.math.divide_no_nan(error, dot(state.direction, product))
        residual = state.residual - length * product
        preconditioned = tf.linalg.matvec(covariances, residual)
        next_error = dot(residual, preconditioned)
        momentum = tf.math.divide_no_nan(next_error, error)
        return (
            _Solver(
                factors=state.factors + length * state.direction,
                residual=residual,
                direction=preconditioned + momentum * state.direction,
                lifted=residual + momentum * state.lifted,
                error=next_error,
            ),
        )

    start = _Solver(tf.zeros_like(residual), residual, direction, residual, error)
    (end,) = tf.while_loop(
        lambda state: tf.reduce_any(state.error > goal),
        step,
        (start,),
        maximum_iterations=_MOST_SOLVER_STEPS,
    )
    explained = tf.matmul(_pool(counts, end.factors), subspace.loadings, transpose_b=True)
    return shrinkage * (sums - explained), tf.reduce_all(end.error <= goal)


class _Solver(NamedTuple):
    factors: tf.Tensor
    residual: tf.Tensor
    direction: tf.Tensor
    lifted: tf.Tensor  # L times the direction, kept up by recurrence so that only L⁻¹ is held.
    error: tf.Tensor


def _covariances(subspace: Subspace, counts: tf.Tensor) -> tf.Tensor:
    """L⁻¹: (..., components) to (..., rank, rank)."""
    return _inverse(tf.tensordot(counts, subspace.grams, 1) + _identity(subspace.grams))


def _pool(counts: tf.Tensor, factors: tf.Tensor) -> tf.Tensor:
    """Σ n x over each class's images, (components, classes, rank)."""
    return tf.einsum("kjc,kjr->ckr", counts, factors)


def _shrinkage(relevance: tf.Tensor, counts: tf.Tensor) -> tf.Tensor:
    """1 / (r + Σ n), (components, classes, 1)."""
    return 1 / (relevance + tf.einsum("kjc->ck", counts))[..., None]


def _inverse(matrices: tf.Tensor) -> tf.Tensor:
    """Invert positive definite matrices."""
    root = tf.linalg.triangular_solve(tf.linalg.cholesky(matrices), _identity(matrices))
    return tf.matmul(root, root, transpose_a=True)


def _identity(matrices: tf.Tensor) -> tf.Tensor:
    return tf.eye(tf.shape(matrices)[-1], dtype=matrices.dtype)


def _epsilon(tensor: tf.Tensor) -> float:
    return float(np.finfo(tensor.dtype.as_numpy_dtype).eps)
