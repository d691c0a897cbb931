"""The universal background model."""

import logging
from collections.abc import Iterator
from itertools import islice
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, DensityMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from keras_cooc.errors import DataError, SettingsError
from keras_cooc.gmm import em, streams
from keras_cooc.gmm.checks import check_integer, check_positive, check_start
from keras_cooc.gmm.mixture import Mixture
from keras_cooc.system.progress import progress

logger = logging.getLogger(__name__)


class UBM(DensityMixin, BaseEstimator):
    """A Gaussian mixture with diagonal covariances, learned by EM in bounded memory.

    X is one (descriptors, dim) array, a sequence of such arrays, or any source of them that can
    be iterated again. Float32 descriptors give a float32 model, and float64 a float64 one. Inside
    a `tf.distribute` scope every worker passes the same X, and the replicas share each E step.

    Args:
        n_components: The number of Gaussians.
        max_iter: The most EM steps to take. Zero keeps the start.
        tol: Stop when the log-likelihood a descriptor changes by less than this.
        weights_init: Starting weights (n_components,). By default they are equal.
        means_init: Starting means (n_components, dim). By default k-means on a sample finds them.
        variances_init: Starting variances (n_components, dim). By default all components get the
            sample's variance about its nearest means.
        variance_floor: The least variance, as a fraction of the feature's overall variance.
        random_state: Seeds the sample and k-means.

    Attributes:
        weights_, means_, variances_: The mixture, shaped as the starts are.
        n_iter_: The EM steps taken.
        converged_: Whether `tol` ended them.

    Example:
        >>> descriptors = np.random.default_rng(0).normal(size=(500, 3))
        >>> UBM(4, random_state=0).fit(descriptors).means_.shape
        (4, 3)
    """

    def __init__(
        self,
        n_components: int = 32,
        max_iter: int = 50,
        tol: float = 1e-3,
        weights_init: ArrayLike | None = None,
        means_init: ArrayLike | None = None,
        variances_init: ArrayLike | None = None,
        *,
        variance_floor: float = 1e-4,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.n_components = n_components
        self.max_iter = max_iter
        self.tol = tol
        self.weights_init = weights_init
        self.means_init = means_init
        self.variances_init = variances_init
        self.variance_floor = variance_floor
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the mixture, reading X once for the start and once for each step."""
        check_integer("n_components", self.n_components, 1)
        check_integer("max_iter", self.max_iter, 0)
        check_positive("tol", self.tol, or_zero=True)
        check_positive("variance_floor", self.variance_floor)
        source = self._as_source(X, reset=True)
        first = next((streams.read(item, index) for index, item in streams.arrays(source)), None)
        if first is None:
            raise DataError(em.too_few(0, self.n_components))
        dim = first.shape[1]
        dtype = np.dtype(np.float64 if first.dtype.itemsize > 4 else np.float32)
        mixture = em.agree(self._start(source, dim, dtype))

        steps, converged, previous = 0, False, -np.inf
        with progress("Fitting the background model", self.max_iter) as advance:
            while steps < self.max_iter and not converged:
                expectation = em.expect(mixture, source, dtype)
                if (seen := round(expectation.counts.sum())) < self.n_components:
                    raise DataError(em.too_few(seen, self.n_components))
                mixture = em.maximise(mixture, expectation, self.variance_floor)
                converged = bool(abs(expectation.mean_log_likelihood - previous) < self.tol)
                previous = expectation.mean_log_likelihood
                steps += 1
                logger.debug("EM step %d: log-likelihood %.4f a descriptor", steps, previous)
                advance(1)

        self.weights_, self.means_, self.variances_ = (array.astype(dtype) for array in mixture)
        self.n_features_in_, self.n_iter_, self.converged_ = dim, steps, converged
        return self

    def score(self, X: Any, y: Any = None) -> float:
        """Return the mean log-likelihood of a descriptor."""
        check_is_fitted(self, "means_")
        mixture = Mixture(self.weights_, self.means_, self.variances_)
        source = self._as_source(X, reset=False)
        return float(em.expect(mixture, source, self.means_.dtype).mean_log_likelihood)

    def _as_source(self, X: Any, *, reset: bool) -> Any:
        """Return something that gives 2-D arrays, as often as asked."""
        if isinstance(X, Iterator):
            raise DataError(
                "X can be read only once, but EM reads it at every step. Pass a list, or an "
                "object whose __iter__ starts anew."
            )
        if getattr(X, "ndim", None) != 2:
            X = streams.by_position(X)
            items = streams.arrays(X) if streams.is_sequence(X) or hasattr(X, "__iter__") else []
            if any(np.ndim(item) >= 2 for _, item in islice(items, 1)):
                return X
        # A memory map stays one: values are converted and checked chunk by chunk.
        X = validate_data(self, X, reset=reset, ensure_all_finite=False)
        return np.split(X, range(streams.CHUNK_ROWS, len(X), streams.CHUNK_ROWS))

    def _start(self, source: Any, dim: int, dtype: np.dtype) -> Mixture:
        components = self.n_components
        weights = check_start("weights_init", self.weights_init, (components,))
        means = check_start("means_init", self.means_init, (components, dim))
        variances = check_start("variances_init", self.variances_init, (components, dim))
        if weights is None:
            weights = np.full(components, 1 / components)
        if weights.min() < 0 or abs(weights.sum() - 1) > 1e-4:
            raise SettingsError("weights_init must not be negative, and must sum to 1")
        if variances is not None and variances.min() <= 0:
            raise SettingsError("variances_init must be positive")
        if means is None or variances is None:
            random = check_random_state(self.random_state)
            chunks = streams.chunks(streams.arrays(source), dim, dtype)
            sample = em.draw_sample(chunks, components, random)
            means, shared = em.cluster(sample, components, means, self.variance_floor, random)
            variances = np.tile(shared, (components, 1)) if variances is None else variances
        return Mixture(weights, means, variances)
