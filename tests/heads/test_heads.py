import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC

from keras_cooc.features.embeddings import Embeddings
from keras_cooc.heads import combined, cosine, hyperplanes, wccn
from keras_cooc.settings import Settings, resolve


def blobs(count, size, classes, seed=0):
    """Classes that differ a little, under three strong directions that say nothing."""
    random = np.random.default_rng(seed)
    labels = np.arange(count) % classes
    nuisance = 3 * random.normal(size=(count, 3)) @ random.normal(size=(3, size))
    rows = (
        random.normal(size=(classes, size))[labels] + random.normal(size=(count, size)) + nuisance
    )
    return (rows + 5).astype("float32"), labels


def fit_cosine(rows, labels, held_out=()):
    classes = [str(label) for label in range(labels.max() + 1)]
    return cosine.fit(
        None, Embeddings(np.array_split(rows, 3)), classes, labels, held_out, Settings()
    )[0]


def scores_of(scorer, rows):
    return scorer({"embedding": rows}).numpy()


@pytest.mark.parametrize(("count", "size"), [(600, 20), (60, 700)])
def test_cosine_head_is_the_cosine_under_the_shrunk_within_class_covariance(count, size):
    rows, labels = blobs(count + 10, size, 4)
    rows, new, labels = rows[:count].astype("float64"), rows[count:], labels[:count]
    means = np.stack([rows[labels == label].mean(0) for label in range(4)])
    scatter = (rows - means[labels]).T @ (rows - means[labels])
    shrinkage = wccn.SHRINKAGES[len(wccn.SHRINKAGES) // 2]
    metric = np.linalg.inv(scatter / np.trace(scatter) + shrinkage * np.eye(size))
    x, m = new - means.mean(0), means - means.mean(0)
    expected = (
        x @ metric @ m.T / np.sqrt(np.outer(np.diag(x @ metric @ x.T), np.diag(m @ metric @ m.T)))
    )
    np.testing.assert_allclose(scores_of(fit_cosine(rows, labels).scorer, new), expected, atol=2e-3)


def test_cosine_head_with_more_photos_and_values_than_its_rank_still_separates():
    rows, labels = blobs(900, 600, 30)
    held_out = [(np.arange(600), np.arange(600, 700))]
    readout = fit_cosine(rows[:700], labels[:700], held_out)
    assert (scores_of(readout.scorer, rows[700:]).argmax(1) == labels[700:]).all()


def test_one_photo_a_class_gives_a_sound_head():
    rows, labels = blobs(3, 40, 3)
    readout = fit_cosine(rows, labels)
    np.testing.assert_allclose(np.diag(scores_of(readout.scorer, rows)), 1, atol=1e-5)


def test_enrolling_adds_and_extends_classes_and_leaves_the_others_alone():
    rows, labels = blobs(200, 30, 4)
    old = fit_cosine(rows[labels < 3], labels[labels < 3])
    extra = rows[labels == 3][:6]
    once = cosine.enroll(old, extra, ["0.5"] * 6)
    twice = cosine.enroll(cosine.enroll(old, extra[:2], ["0.5"] * 2), extra[2:], ["0.5"] * 4)
    assert once.classes == ["0", "0.5", "1", "2"]
    scores = scores_of(once.scorer, rows)
    np.testing.assert_allclose(scores_of(twice.scorer, rows), scores, atol=1e-5)
    np.testing.assert_allclose(scores[:, [0, 2, 3]], scores_of(old.scorer, rows), atol=1e-5)
    assert (scores[labels == 3].argmax(1) == 1).mean() > 0.9


def test_classes_enrolled_from_few_photos_score_their_own_as_highly_as_the_old_do():
    random, labels = np.random.default_rng(0), np.arange(1200) % 40
    rows = random.normal(size=(40, 200))[labels] + 1.2 * random.normal(size=(1200, 200))
    rows, known = rows.astype("float32"), np.flatnonzero(labels[:1000] < 30)
    folds = [(np.arange(150, len(known)), np.arange(150))]
    names = np.array([f"{label:02}" for label in labels])
    table = Embeddings([rows[known]])
    old, _ = cosine.fit(None, table, sorted(set(names[known])), labels[known], folds, Settings())

    first, second = np.arange(30, 40), np.arange(70, 80)
    one = cosine.enroll(old, rows[first], names[first].tolist())
    two = cosine.enroll(one, rows[second], names[second].tolist())
    for readout in (one, two):
        own = scores_of(readout.scorer, rows[1000:])[np.arange(200), labels[1000:]]
        is_new = labels[1000:] >= 30
        assert own[is_new].mean() == pytest.approx(own[~is_new].mean(), rel=0.1)


@pytest.mark.parametrize("classes", [2, 5])
@pytest.mark.parametrize(("count", "size"), [(100, 12), (40, 300)])
@pytest.mark.parametrize(
    ("kind", "reference"),
    [("svm", LinearSVC(tol=1e-6)), ("dense", LogisticRegression(C=100, tol=1e-8, max_iter=5000))],
)
def test_hyperplanes_are_scikit_learns_on_the_full_vectors(kind, reference, count, size, classes):
    rows, labels = blobs(count + 20, size, classes)
    scorer, *_ = hyperplanes.fit(Embeddings([rows[:count]]), labels[:count], [], resolve(head=kind))
    standard = (rows - rows[:count].mean(0)) / np.sqrt(rows[:count].var(0).sum())
    expected = reference.fit(standard[:count], labels[:count]).decision_function(standard[count:])
    actual = scores_of(scorer, rows[count:])
    actual = actual[:, 1] - actual[:, 0] if classes == 2 else actual
    np.testing.assert_allclose(actual, expected, atol=0.05 * np.abs(expected).max())


def test_a_small_class_that_grows_by_enrolment_ends_as_long_as_its_peers():
    rows, labels = blobs(120, 30, 4)
    first = (labels > 0) | (np.arange(120) == 0)
    order = np.arange(first.sum())
    small = fit_cosine(rows[first], labels[first], [(order[:60], order[60:])])
    grown = cosine.enroll(small, rows[~first], ["0"] * 29)
    before, after = (np.linalg.norm(h.scorer.layers[-1].directions, axis=0) for h in (small, grown))
    assert before[0] > 1.05 * before[1]
    np.testing.assert_allclose(after, 1, atol=1e-5)


def test_held_out_photos_score_as_new_ones_do_when_the_basis_leaves_something_out(monkeypatch):
    monkeypatch.setattr(wccn, "RANK", 64)
    random, labels = np.random.default_rng(0), np.arange(800) % 8
    rows = random.normal(size=(800, 1500)) + 0.15 * random.normal(size=(8, 1500))[labels]
    rows = rows.astype("float32")
    held_out = [(np.arange(120), np.arange(120, 160))]
    own = [
        wccn.fit(Embeddings([rows[:count]]), labels[:count], splits, 0, nearest=True)
        for count, splits in [(160, held_out), (120, [])]
    ]
    shared = {"biases": np.zeros(8, "f"), "corrected": np.zeros(8, bool)}
    statistics = own[1].statistics | {"weights": np.float32([0, 1]), "noise": 0, "usual_count": 1}
    fresh = scores_of(combined.scorer({"x": statistics}, shared), rows[120:160])
    assert own[0].nearest.std() == pytest.approx(fresh.std(), rel=0.15)
