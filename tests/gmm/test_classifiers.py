import io
import pickle
import tracemalloc

import numpy as np
import pytest
from scipy.linalg import subspace_angles
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import estimator_checks

from keras_cooc.errors import DataError, SettingsError
from keras_cooc.gmm import UBM, ISVClassifier, MAPClassifier, grouping, streams

Y = np.tile(np.arange(4), 10)


@pytest.fixture(scope="module")
def X(planted):
    return planted(Y)


@pytest.fixture(scope="module")
def ubm(X):
    return FrozenEstimator(UBM(3, random_state=0).fit(X))


@pytest.fixture(params=["map", "isv"])
def model(request, ubm, planted):
    """An estimator that learns nothing but its classes."""
    if request.param == "map":
        return MAPClassifier(ubm)
    return ISVClassifier(ubm, max_iter=0, subspace_init=planted.subspace)


def test_isv_finds_planted_sessions_and_beats_map(planted):
    y = np.tile(np.arange(8), 15)
    train, test = planted(y), planted(y, seed=1)
    template = UBM(3, means_init=planted.means)
    isv = ISVClassifier(template, rank=2, random_state=0).fit(train, y)
    assert subspace_angles(isv.subspace_, planted.subspace).max() < 0.2
    oracle = ISVClassifier(template, max_iter=0, subspace_init=planted.subspace).fit(train, y)
    assert isv.score(test, y) > oracle.score(test, y) - 0.02
    assert isv.score(test, y) > MAPClassifier(template).fit(train, y).score(test, y) + 0.2
    assert not hasattr(template, "means_")


def test_a_seed_fixes_the_result_whatever_the_scale(X):
    def scores(seed, scale=1):
        images = [image * scale for image in X]
        model = ISVClassifier(UBM(3), rank=2, max_iter=2, random_state=seed)
        return model.fit(images, Y).decision_function(images)

    np.testing.assert_allclose(scores(0, scale=1e-4), scores(0), atol=1e-8)
    assert not np.allclose(scores(1), scores(0))


def test_enrolling_in_steps_equals_enrolling_at_once(model, X):
    y = np.array([5, 5, 5, 7, 7, 9, 1, 5, 7, 6, 5, 1, 1])
    at_once = clone(model).fit(X[:13], y)
    model.fit(X[:6], y[:6])
    untouched = model.offsets_[2].copy()
    assert model.enroll(X[6:10], y[6:10]).enroll(X[10:13], y[10:]) is model
    np.testing.assert_array_equal(model.classes_, [1, 5, 6, 7, 9])
    np.testing.assert_allclose(model.offsets_, at_once.offsets_, atol=1e-10)
    np.testing.assert_array_equal(model.offsets_[4], untouched)


def test_enrolling_leaves_what_was_learned(X, planted):
    model = ISVClassifier(UBM(3), rank=2, random_state=0).fit(X, Y)
    before = {name: array.copy() for name, array in model.get_state().items()}
    model.enroll(planted([6, 7], seed=1), [6, 7])
    for name in "weights", "means", "variances", "subspace":
        np.testing.assert_array_equal(model.get_state()[name], before[name])
    assert model.score(planted([6, 7] * 10, seed=2), [6, 7] * 10) > 0.7


def test_a_refused_enrolment_changes_nothing(model, X):
    before = model.fit(X, Y).decision_function(X)
    with pytest.raises(DataError, match="all strings or all numbers"):
        model.enroll(X[:1], ["wren"])
    with pytest.raises(DataError, match=r"X\[1\] contains NaN"):
        model.enroll([X[0], X[1] * np.nan], [0, 9])
    np.testing.assert_array_equal(model.decision_function(X), before)


def test_state_survives_a_file_without_pickles_and_enrols_on(model, X):
    y = np.array(["tern", "gull", "auk", "skua"], object)[Y]
    model.set_params(relevance_factor=2, normalize=True).fit(X[:7], y[:7])
    file = io.BytesIO()
    np.savez(file, allow_pickle=False, **model.get_state())
    file.seek(0)
    rebuilt = type(model).from_state(np.load(file))
    for one in model, rebuilt:
        one.enroll(X[7:9], ["auk", "albatross"])
    np.testing.assert_array_equal(rebuilt.decision_function(X), model.decision_function(X))
    np.testing.assert_array_equal(rebuilt.predict(X), model.predict(X))


def test_normalize_gives_offsets_unit_length(model, X):
    plain = model.fit(X, Y).decision_function(X)
    lengths = np.linalg.norm(model.offsets_.reshape(4, -1), axis=1)
    normalized = model.set_params(normalize=True).fit(X, Y).decision_function(X)
    np.testing.assert_allclose(normalized, plain / lengths)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("names", [["b", "a"], [True, False], [7.0, -1.0]])
def test_two_classes_of_any_type_give_one_score(model, X, names):
    three = clone(model).fit(X[:3], [1, 0, 2]).decision_function(X)
    scores = model.fit(X[:2], names).decision_function(X)
    np.testing.assert_allclose(scores, three[:, 1] - three[:, 0])
    np.testing.assert_array_equal(model.predict(X), np.where(scores > 0, *names))


def test_works_in_scikit_learns_tools(X):
    double = FunctionTransformer(lambda images: [2 * image for image in images])
    pipeline = make_pipeline(double, ISVClassifier(UBM(), rank=2, random_state=0))
    grid = {"isvclassifier__ubm__n_components": [3], "isvclassifier__max_iter": [0, 10]}
    search = GridSearchCV(pipeline, grid, cv=2, error_score="raise").fit(X, Y)
    assert search.best_params_["isvclassifier__max_iter"] == 10
    best = pickle.loads(pickle.dumps(search.best_estimator_[-1]))
    np.testing.assert_array_equal(best.predict(double.transform(X)), search.predict(X))
    assert cross_val_score(best, X, Y, cv=2).mean() > 0.8


@pytest.mark.parametrize("kind", [MAPClassifier, ISVClassifier])
@pytest.mark.parametrize(
    "check",
    [
        "estimator_cloneable",
        "estimator_repr",
        "no_attributes_set_in_init",
        "parameters_default_constructible",
        "do_not_raise_errors_in_init_or_set_params",
        "get_params_invariance",
        "set_params",
        "mixin_order",
        "valid_tag_types",
        "estimators_unfitted",
    ],
)
def test_estimator_checks_that_fit_no_flat_table(kind, check):
    getattr(estimator_checks, f"check_{check}")(kind.__name__, kind())


def test_batches_groups_and_chunks_do_not_change_the_result(X, ubm, lazy, monkeypatch):
    model = ISVClassifier(ubm, rank=2, max_iter=2, random_state=0)
    expected = model.fit(X[:11], Y[:11]).decision_function(X[:5])
    monkeypatch.setattr(streams, "CHUNK_ROWS", 40)
    monkeypatch.setattr(streams, "_BATCH_IMAGES", 3)
    monkeypatch.setattr(grouping, "_GROUP_IMAGES", 2)
    images = lazy(X[:11])
    np.testing.assert_allclose(model.fit(images, Y[:11]).decision_function(X[:5]), expected)
    assert images.reads == list(range(11))


def test_statistics_are_streamed(monkeypatch):
    monkeypatch.setattr(streams, "_BATCH_IMAGES", 16)
    X = np.random.default_rng(0).normal(size=(400, 2, 256))
    ubm = FrozenEstimator(UBM(32, max_iter=0, random_state=0).fit(X))
    model = ISVClassifier(ubm, rank=2, max_iter=1, random_state=0).fit(X[:40], Y)
    tracemalloc.start()
    model.fit(X, np.tile(Y, 10)).predict(X)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < len(X) * model.means_.nbytes / 4


def test_float32_survives_an_offset_a_constant_a_dead_component_and_few_images(planted):
    def scores(dtype):
        images = [np.where([1, 1, 1, 0], image, 0) + 1e4 for image in planted(Y[:4])]
        images = [image.astype(np.float32).astype(dtype) for image in images]
        ubm = UBM(4, means_init=np.vstack([planted.means, [900, 0, 0, 0]]) + 1e4)
        model = ISVClassifier(ubm, rank=6, random_state=0).fit(images, Y[:4])
        return model.decision_function(images)

    expected = scores(np.float64)
    np.testing.assert_allclose(scores(np.float32), expected, atol=0.02 * np.abs(expected).max())
    assert np.isfinite(expected).all()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda X: (X[0], Y[:2]), "one .* array for each image"),
        (lambda X: (iter(X), Y), "sequence"),
        (lambda X: ([], []), "non-empty"),
        (lambda X: (X, Y[:3]), "40 images, but y has 3"),
        (lambda X: (X, None), "requires y"),
        (lambda X: (X[:2], [0.5, 1]), "continuous"),
        (lambda X: (X[:2], ["auk", None]), "all strings"),
        (lambda X: ([X[0], X[1][:0]], [0, 1]), r"X\[1\] has no descriptors"),
        (lambda X: ([X[0][:, :3]], [0]), r"X\[0\] has 3 features, but 4"),
        (lambda X: ([X[0] * 1e200], [0]), "too large"),
    ],
)
def test_bad_input_is_refused(model, X, make, message):
    with pytest.raises(DataError, match=message):
        model.fit(*make(X))
    with pytest.raises(NotFittedError):
        model.enroll(X, Y)


@pytest.mark.parametrize(
    "setting",
    [{"rank": 0}, {"max_iter": -1}, {"relevance_factor": 0}, {"subspace_init": np.ones((5, 2))}],
)
def test_bad_settings_are_named(X, ubm, setting):
    with pytest.raises(SettingsError, match=next(iter(setting))):
        ISVClassifier(ubm, **setting).fit(X, Y)
