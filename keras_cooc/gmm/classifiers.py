"""Classifiers that model each class as an offset from a background model's means."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.frozen import FrozenEstimator
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from keras_cooc.gmm import enrolment, isv, scoring, sessions, streams
from keras_cooc.gmm.checks import check_integer, check_labels, check_positive, check_start
from keras_cooc.gmm.mixture import Mixture, Statistics
from keras_cooc.gmm.ubm import UBM
from keras_cooc.system.progress import progress

_DEFAULT_RANK = 16
_START_SCALE = 0.1


@streams.traced
def _scores(
    statistics: Statistics, subspace: sessions.Subspace | None, offsets: tf.Tensor, normalize: bool
) -> tf.Tensor:
    return scoring.linear_scores(scoring.compensate(statistics, subspace), offsets, normalize)


class _OffsetClassifier(ClassifierMixin, BaseEstimator, ABC):
    """What MAP and ISV share: the background model, enrolment, scoring and state."""

    ubm: UBM | FrozenEstimator | None
    relevance_factor: float
    normalize: bool
    random_state: int | np.random.RandomState | None
    # Fitted arrays that make up the state, beside the background model's.
    _state: tuple[str, ...] = ("classes", "offsets", "counts", "count_classes")

    def fit(self, X: Any, y: ArrayLike) -> Self:
        """Fit the background model unless it is frozen, and enrol the classes of y."""
        check_positive("relevance_factor", self.relevance_factor)
        X = streams.as_images(X)
        labels = check_labels(y, len(X))
        ubm = UBM() if self.ubm is None else clone(self.ubm)
        if not isinstance(ubm, FrozenEstimator) and ubm.random_state is None:
            ubm.set_params(random_state=self.random_state)
        self.ubm_ = ubm.fit(X, labels)
        self.n_features_in_ = self.means_.shape[1]
        self.classes_, self.count_classes_ = labels[:0], np.zeros(0, np.int32)
        self.offsets_ = np.zeros((0, *self.means_.shape), self.means_.dtype)
        self.counts_ = np.zeros((0, len(self.means_)), self.means_.dtype)
        self._train(self._statistics(X), labels)
        return self

    def enroll(self, X: Any, y: ArrayLike) -> Self:
        """Add classes, or images to known classes, in place and without the earlier images.

        The result is that of enrolling all the images at once. The background model, the subspace
        and the other classes stay as they are, and so does everything if X or y is refused.
        """
        check_is_fitted(self)
        X = streams.as_images(X)
        self._enroll(self._statistics(X), check_labels(y, len(X), self.classes_))
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        """Return linear scores (images, classes); for two classes, second minus first."""
        scores = self._class_scores(X)
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores

    def predict(self, X: Any) -> np.ndarray:
        """Return the best-scoring class of each image."""
        best = self._class_scores(X).argmax(axis=1)
        return self.classes_[best]

    def get_state(self) -> dict[str, np.ndarray]:
        """Return all that scoring and `enroll` need, as arrays that save without pickling."""
        check_is_fitted(self)
        state = {name: getattr(self, f"{name}_") for name in (*Mixture._fields, *self._state)}
        return state | {
            "classes": np.array(self.classes_.tolist()),
            "relevance_factor": np.array(float(self.relevance_factor)),
            "normalize": np.array(bool(self.normalize)),
        }

    @classmethod
    def from_state(cls, state: Mapping[str, np.ndarray]) -> Self:
        """Rebuild a fitted estimator from `get_state`'s arrays. Its background model is frozen."""
        weights, means, variances = (np.asarray(state[name]) for name in Mixture._fields)
        ubm = UBM(len(weights), 0, weights_init=weights, means_init=means, variances_init=variances)
        self = cls(
            ubm=FrozenEstimator(ubm.fit(means)),
            relevance_factor=float(state["relevance_factor"]),
            normalize=bool(state["normalize"]),
        )
        self.ubm_, self.n_features_in_ = self.ubm, means.shape[1]
        for name in cls._state:
            setattr(self, f"{name}_", np.asarray(state[name]))
        return self

    @property
    def weights_(self) -> np.ndarray:
        return self.ubm_.weights_

    @property
    def means_(self) -> np.ndarray:
        return self.ubm_.means_

    @property
    def variances_(self) -> np.ndarray:
        return self.ubm_.variances_

    def __sklearn_is_fitted__(self) -> bool:
        return len(getattr(self, "classes_", ())) > 0

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        tags.input_tags.three_d_array = True
        return tags

    def _statistics(self, X: Any) -> Iterator[Statistics]:
        mixture = Mixture(self.weights_, self.means_, self.variances_)
        with progress("Summing up descriptors", len(X)) as advance:
            for batch in streams.image_statistics(mixture, X):
                yield batch
                advance(len(batch.counts))

    def _class_scores(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        subspace, offsets = self._subspace(), tf.constant(self.offsets_)
        batches = self._statistics(streams.as_images(X))
        scores = np.concatenate(
            [_scores(batch, subspace, offsets, bool(self.normalize)) for batch in batches]
        )
        streams.check_range(scores)
        return scores

    def _enroll(self, batches: Iterable[Statistics], y: np.ndarray) -> None:
        classes = np.union1d(self.classes_, y)
        known, labels = np.searchsorted(classes, self.classes_), np.searchsorted(classes, y)
        offsets = np.zeros((len(classes), *self.means_.shape), self.means_.dtype)
        offsets[known] = self.offsets_
        earlier = enrolment.Enrolment(offsets, self.counts_, known[self.count_classes_])
        self.offsets_, self.counts_, self.count_classes_ = enrolment.extend(
            earlier, batches, labels, self.relevance_factor, self._subspace()
        )
        self.classes_ = classes

    @abstractmethod
    def _train(self, batches: Iterable[Statistics], y: np.ndarray) -> None:
        """Learn whatever comes after the background model, and enrol."""

    @abstractmethod
    def _subspace(self) -> sessions.Subspace | None:
        """The session subspace, if there is one."""


class MAPClassifier(_OffsetClassifier):
    """Adapt a background model's means to each class, and score images linearly.

    X is a sequence with one (descriptors, dim) array for each image. It needs only `len` and
    indexing, and is read an image at a time.

    Args:
        ubm: A `UBM` to clone and fit, or a fitted one in a `FrozenEstimator`. None means `UBM()`.
        relevance_factor: How many descriptors move a component's mean half way to their own.
        normalize: Score as if every class's offset had unit length. The paper does not.
        random_state: Seeds a `ubm` that has no seed of its own.

    Attributes:
        ubm_: The fitted background model, whose `weights_`, `means_` and `variances_` are here too.
        classes_: The sorted labels.
        offsets_: (classes, components, dim). A class's means are `means_ + offset * √variances_`.
        counts_, count_classes_: Descriptors by component, a row a class, and each row's class.

    Example:
        >>> rng = np.random.default_rng(0)
        >>> images = [rng.normal(shift, size=(40, 3)) for shift in (0, 0, 1, 1)]
        >>> MAPClassifier(UBM(2), random_state=0).fit(images, [5, 5, 7, 7]).predict(images)
        array([5, 5, 7, 7])
    """

    def __init__(
        self,
        ubm: UBM | FrozenEstimator | None = None,
        relevance_factor: float = 4.0,
        *,
        normalize: bool = False,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.ubm = ubm
        self.relevance_factor = relevance_factor
        self.normalize = normalize
        self.random_state = random_state

    def _train(self, batches: Iterable[Statistics], y: np.ndarray) -> None:
        self._enroll(batches, y)

    def _subspace(self) -> None:
        return None


class ISVClassifier(_OffsetClassifier):
    """`MAPClassifier` that learns how images of one class differ, and discounts that.

    While it fits, the images' first-order statistics lie in a temporary file.

    Args:
        ubm: A `UBM` to clone and fit, or a fitted one in a `FrozenEstimator`. None means `UBM()`.
        relevance_factor: How many descriptors move a component's mean half way to their own.
        normalize: Score as if every class's offset had unit length. The paper does not.
        rank: The session subspace's size. None means that of `subspace_init`, or else 16.
        max_iter: Training iterations for the subspace. Zero keeps the start.
        subspace_init: The starting U (components × dim, rank). By default it is random.
        random_state: Seeds that start, and a `ubm` that has no seed of its own.

    Attributes:
        subspace_: U (components × dim, rank), in the descriptors' units.
        ubm_, classes_, offsets_: As for `MAPClassifier`.
        counts_, count_classes_: Descriptors by component, a row an image, and each row's class.

    Example:
        >>> rng = np.random.default_rng(0)
        >>> images = [rng.normal(shift, size=(40, 3)) for shift in (0, 0, 1, 1)]
        >>> ISVClassifier(UBM(2), rank=2, random_state=0).fit(images, [5, 5, 7, 7]).subspace_.shape
        (6, 2)
    """

    _state = (*_OffsetClassifier._state, "subspace")

    def __init__(
        self,
        ubm: UBM | FrozenEstimator | None = None,
        relevance_factor: float = 4.0,
        rank: int | None = None,
        max_iter: int = 10,
        subspace_init: ArrayLike | None = None,
        *,
        normalize: bool = False,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.ubm = ubm
        self.relevance_factor = relevance_factor
        self.rank = rank
        self.max_iter = max_iter
        self.subspace_init = subspace_init
        self.normalize = normalize
        self.random_state = random_state

    def fit(self, X: Any, y: ArrayLike) -> Self:
        """Fit the background model unless it is frozen, then the subspace, and enrol y."""
        check_integer("rank", self._rank(), 1)
        check_integer("max_iter", self.max_iter, 0)
        return super().fit(X, y)

    def _rank(self) -> int:
        if self.rank is not None:
            return self.rank
        return _DEFAULT_RANK if self.subspace_init is None else np.shape(self.subspace_init)[-1]

    def _train(self, batches: Iterable[Statistics], y: np.ndarray) -> None:
        deviations = np.sqrt(self.variances_).reshape(-1, 1)
        shape = (len(deviations), self._rank())
        start = check_start("subspace_init", self.subspace_init, shape)
        if start is None:
            # Drawn whitened, so that the result does not depend on the descriptors' scale.
            start = (
                check_random_state(self.random_state).normal(0, _START_SCALE, shape) * deviations
            )
        self.subspace_, self.n_iter_ = start.astype(deviations.dtype), self.max_iter
        if not self.max_iter:
            self._enroll(batches, y)
            return
        _, labels = np.unique(y, return_inverse=True)
        with isv.spooled(batches) as spool:
            trained = isv.train(
                self._subspace(), spool, labels, self.relevance_factor, self.max_iter
            )
            self.subspace_ = trained.loadings.numpy().reshape(shape) * deviations
            self._enroll(spool, y)

    def _subspace(self) -> sessions.Subspace:
        return sessions.whiten(self.subspace_, self.variances_)
