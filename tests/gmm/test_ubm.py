import tracemalloc

import numpy as np
import pytest
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import GridSearchCV
from sklearn.utils.estimator_checks import parametrize_with_checks

from keras_cooc.errors import DataError, SettingsError
from keras_cooc.gmm import UBM
from keras_cooc.gmm.em import draw_sample
from keras_cooc.gmm.streams import CHUNK_ROWS

MEANS = np.array([[-6.0, 0, 1, 0], [0, 5, 0, 0], [6, 0, -1, 2]])
START = {
    "weights_init": np.full(3, 1 / 3),
    "means_init": MEANS + 1,
    "variances_init": np.full((3, 4), 4.0),
}


@pytest.fixture(scope="module")
def X():
    rng = np.random.default_rng(0)
    components = rng.choice(3, 2 * CHUNK_ROWS + 100, p=[0.2, 0.3, 0.5])
    return rng.normal(MEANS[components], np.array([0.5, 1, 1.5])[components, None])


class Source:
    def __init__(self, chunks):
        self.chunks = chunks

    def __iter__(self):
        return (chunk.copy() for chunk in self.chunks)


def assert_sound(ubm, X):
    assert np.isfinite(ubm.means_).all() and np.isfinite(ubm.score(X))
    assert (ubm.variances_ > 0).all() and (ubm.weights_ > 0).all()
    assert ubm.weights_.sum() == pytest.approx(1)


@parametrize_with_checks([UBM(2, max_iter=2)])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_matches_scikit_learn(X):
    theirs = GaussianMixture(3, covariance_type="diag", reg_covar=0, tol=0, max_iter=5)
    theirs.set_params(weights_init=START["weights_init"], means_init=START["means_init"])
    theirs.set_params(precisions_init=1 / START["variances_init"]).fit(X)
    ours = UBM(3, max_iter=5, tol=0, **START).fit(X)
    assert (ours.n_iter_, ours.converged_) == (5, False)
    np.testing.assert_allclose(ours.weights_, theirs.weights_, atol=1e-10)
    np.testing.assert_allclose(ours.means_, theirs.means_, atol=1e-10)
    np.testing.assert_allclose(ours.variances_, theirs.covariances_, atol=1e-10)
    assert ours.score(X) == pytest.approx(theirs.score(X), abs=1e-10)


@pytest.mark.parametrize("start", [{}, {"means_init": MEANS + 1}], ids=["k-means", "means"])
@pytest.mark.parametrize("offset", [0, 1e5])
def test_recovers_a_planted_mixture_in_float32_at_any_offset(X, offset, start):
    start = {name: value + offset for name, value in start.items()}
    ubm = UBM(3, random_state=0, **start).fit((X + offset).astype(np.float32))
    order = ubm.weights_.argsort()
    assert ubm.converged_ and ubm.means_.dtype == np.float32
    np.testing.assert_allclose(ubm.weights_[order], [0.2, 0.3, 0.5], atol=0.02)
    np.testing.assert_allclose(ubm.means_[order] - offset, MEANS, atol=0.1)
    np.testing.assert_allclose(ubm.variances_[order] / [[0.25], [1], [2.25]], 1, atol=0.1)


def test_every_form_of_input_gives_the_same_model(X, lazy, tmp_path):
    pieces = np.split(X, [0, 7, 7, CHUNK_ROWS + 500])
    np.save(tmp_path / "X.npy", X)
    expected = UBM(3, max_iter=2, random_state=0).fit(X).means_
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    for form in pieces, lazy(pieces), Source(pieces), X.reshape(4, -1, 4), mapped, X.tolist():
        np.testing.assert_array_equal(UBM(3, max_iter=2, random_state=0).fit(form).means_, expected)


def test_holds_a_small_part_of_a_large_source(X):
    source = Source([X] * 60)
    ubm = UBM(3, max_iter=1, random_state=0).fit(X)
    tracemalloc.start()
    ubm.fit(source)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 60 * X.nbytes / 5


def test_the_starting_sample_spans_the_whole_source():
    chunks = np.split(np.arange(100_000.0)[:, None], 25)
    sample = draw_sample(chunks, 2, np.random.RandomState(0))
    shares = np.histogram(sample, 5, (0, 100_000))[0] / len(sample)
    np.testing.assert_allclose(shares, 0.2, atol=0.02)


def test_zero_steps_keep_the_start(X):
    ubm = UBM(3, max_iter=0, **START).fit(X)
    for name, start in START.items():
        np.testing.assert_array_equal(getattr(ubm, name.removesuffix("init")), start)


def test_grid_search_prefers_the_planted_size(X):
    search = GridSearchCV(UBM(random_state=0), {"n_components": [1, 3]}, cv=2).fit(X[:400])
    assert search.best_params_ == {"n_components": 3}


def test_a_dead_component_stays_put_and_spares_the_others(X):
    X = X.astype(np.float32)
    means = np.vstack([MEANS, np.full(4, 500)])
    ubm = UBM(4, means_init=means, variances_init=np.ones((4, 4))).fit(X)
    assert_sound(ubm, X)
    np.testing.assert_array_equal(ubm.means_[3], 500)
    np.testing.assert_allclose(ubm.means_[:3], MEANS, atol=0.1)


@pytest.mark.parametrize("value", [0, 1234.567])
def test_a_constant_feature_changes_nothing(X, value):
    X = X.astype(np.float32)
    wider = np.column_stack([X[:, :3], np.full(len(X), value, np.float32)])
    ubm, plain = UBM(3, random_state=0).fit(wider), UBM(3, random_state=0).fit(X[:, :3])
    assert_sound(ubm, wider)
    np.testing.assert_allclose(ubm.means_[:, :3], plain.means_, atol=1e-3)
    assert ubm.variances_[:, 3].min() > 1


@pytest.mark.parametrize("distinct", [1, 2, 3])
def test_repeated_descriptors_give_a_sound_model(X, distinct):
    X = np.repeat(X[:distinct], 5, axis=0).astype(np.float32)
    assert_sound(UBM(3, random_state=0).fit(X), X)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda X: X[:2], "3 components need at least as many descriptors"),
        (lambda X: iter([X]), "only once"),
        (lambda X: Source(iter([X])), "start anew|as many descriptors"),
        (lambda X: [X, X[:, :2]], r"X\[1\] has 2 features, but 4"),
        (lambda X: [X, X[0]], r"X\[1\] is not a \(descriptors, dim\) array"),
        (lambda X: [X, X * np.nan], r"X\[1\] contains NaN"),
    ],
)
@pytest.mark.parametrize("start", [{}, START], ids=["k-means", "given"])
def test_bad_descriptors_are_refused(X, make, message, start):
    with pytest.raises(DataError, match=message):
        UBM(3, **start).fit(make(X))


def test_overflow_is_refused(X):
    with pytest.raises(DataError, match="too large"):
        UBM(3, **START).fit((X * 1e25).astype(np.float32))


@pytest.mark.parametrize(
    "setting",
    [
        {"n_components": 0},
        {"max_iter": 1.5},
        {"tol": -1},
        {"variance_floor": 0},
        {"weights_init": [1, 1, 1]},
        {"means_init": np.zeros((3, 2))},
        {"variances_init": np.zeros((3, 4))},
    ],
)
def test_bad_settings_are_named(X, setting):
    with pytest.raises(SettingsError, match=next(iter(setting))):
        UBM(3).set_params(**setting).fit(X)
