"""The TensorFlow functions: against naive maths, in a graph, under XLA, and for a GPU."""

import numpy as np
import pytest
import tensorflow as tf
from scipy.special import softmax
from scipy.stats import norm

from keras_cooc.gmm import em, mixture, scoring, sessions
from tests.gpu_kernels import ops_without_gpu_kernel

COMPONENTS, DIM, RANK = 5, 4, 3


class Problem:
    def __init__(self, dtype):
        rng = np.random.default_rng(0)
        shape = (COMPONENTS, DIM)

        def normal(*shape):
            return tf.constant(rng.normal(size=shape), dtype)

        self.mixture = mixture.Mixture(
            tf.nn.softmax(normal(COMPONENTS)), normal(*shape), tf.exp(normal(*shape) / 2)
        )
        self.descriptors, self.weights = normal(6, 20, DIM), tf.abs(normal(6, 20))
        self.U, self.offsets = normal(COMPONENTS * DIM, RANK), normal(2, *shape)
        self.relevance = tf.constant(4, dtype)


def serve(p, descriptors, weights):
    statistics = mixture.statistics(p.mixture, descriptors, weights)
    compensated = scoring.compensate(statistics, sessions.whiten(p.U, p.mixture.variances))
    return scoring.linear_scores(compensated, p.offsets, normalize=True)


def train(p, descriptors, weights):
    """Call every kernel that fitting does, on six images of two classes."""
    totals = tf.zeros((COMPONENTS, 1 + 2 * DIM), tf.float64), tf.zeros((), tf.float64)
    expectation = em.accumulate(totals, mixture.quadratic(p.mixture), descriptors[0])
    statistics = mixture.statistics(p.mixture, descriptors, weights)
    subspace = sessions.whiten(p.U, p.mixture.variances)
    factors, second_moments, cross = sessions.image_accumulators(subspace, statistics)
    counts = tf.reshape(statistics.counts, (2, 3, COMPONENTS))
    sums = tf.einsum("kjcm->ckm", tf.reshape(statistics.deviations, (2, 3, COMPONENTS, DIM)))
    group = subspace, p.relevance, counts, sums
    cross -= sessions.class_accumulator(*group, tf.reshape(factors, (2, 3, RANK)))
    loadings = sessions.updated_loadings(second_moments, cross, tf.reduce_sum(counts, (0, 1)))
    projections = tf.reshape(sessions.project(subspace, statistics.deviations), (2, 3, RANK))
    return expectation, loadings, sessions.enrolled_offsets(*group, projections)


def trace(function, p, **options):
    """Trace for any number of images and descriptors."""
    dtype = p.descriptors.dtype
    graph = tf.function(lambda *batch: function(p, *batch), autograph=False, **options)
    return graph.get_concrete_function(
        tf.TensorSpec((None, None, DIM), dtype), tf.TensorSpec((None, None), dtype)
    )


@pytest.mark.parametrize("function", [serve, train])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_every_operation_has_a_gpu_kernel_and_needs_no_xla(function, dtype):
    graph = trace(function, Problem(dtype))
    assert ops_without_gpu_kernel(graph) == []
    assert b"_XlaMustCompile" not in graph.graph.as_graph_def().SerializeToString()


@pytest.mark.parametrize("function", [serve, train])
def test_xla_gives_the_same_result(function):
    p = Problem("float32")
    plain, compiled = (
        tf.nest.flatten(trace(function, p, jit_compile=xla)(p.descriptors, p.weights))
        for xla in (False, True)
    )
    for actual, expected in zip(compiled, plain, strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-3)


def test_weighted_statistics_match_the_definition():
    p = Problem("float64")
    weights, means, variances = (tensor.numpy() for tensor in p.mixture)
    descriptors, sigma = p.descriptors.numpy()[:, :, None], np.sqrt(variances)
    log_joint = np.log(weights) + norm.logpdf(descriptors, means, sigma).sum(axis=-1)
    gamma = softmax(log_joint, axis=-1) * p.weights.numpy()[..., None]
    counts, deviations = mixture.statistics(p.mixture, p.descriptors, p.weights)
    np.testing.assert_allclose(counts, gamma.sum(axis=1))
    np.testing.assert_allclose(
        deviations, (gamma[..., None] * (descriptors - means) / sigma).sum(axis=1)
    )


def test_a_weight_counts_as_repeats_and_no_weight_scores_zero():
    p = Problem("float64")
    scores = serve(p, p.descriptors[:2, :3], tf.constant([[2, 0, 1], [0, 0, 0]], tf.float64))
    repeated = tf.gather(p.descriptors[:1], [0, 0, 2], axis=1)
    np.testing.assert_allclose(scores[:1], serve(p, repeated, None))
    np.testing.assert_array_equal(scores[1], 0)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-8), ("float32", 1e-3)])
def test_a_large_class_is_solved_to_convergence(dtype, tolerance):
    rng = np.random.default_rng(0)
    images, relevance = 300, 4.0
    W = rng.normal(size=(COMPONENTS, DIM, RANK))
    n = 100 * rng.dirichlet(np.full(COMPONENTS, 0.5), images)
    shifts = rng.normal(size=(COMPONENTS, DIM)) + (W @ rng.normal(size=(RANK, images))).T.swapaxes(
        1, 2
    )
    g = rng.normal(n[..., None] * shifts, np.sqrt(n)[..., None])

    # The offset with the sessions integrated out: a dense system in δ alone.
    flat = W.reshape(-1, RANK)
    matrix, right = relevance * np.eye(len(flat)), 0
    for N, deviations in zip(np.repeat(n, DIM, axis=1), g.reshape(images, -1), strict=True):
        NW = N[:, None] * flat
        gain = NW @ np.linalg.inv(np.eye(RANK) + flat.T @ NW)
        matrix += np.diag(N) - gain @ NW.T
        right += deviations - gain @ flat.T @ deviations

    subspace = sessions.Subspace.from_loadings(tf.constant(W, dtype))
    n, g = tf.constant(n, dtype), tf.constant(g, dtype)
    sums, projections = tf.reduce_sum(g, 0)[:, None], sessions.project(subspace, g)[None]
    offsets, converged = sessions.enrolled_offsets(subspace, relevance, n[None], sums, projections)
    assert converged
    np.testing.assert_allclose(np.ravel(offsets), np.linalg.solve(matrix, right), atol=tolerance)
