"""Choosing among descriptors, on planted ones."""

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.metrics.pairwise import cosine_similarity

from keras_cooc.features.embeddings import Embeddings
from keras_cooc.heads import calibration, combined, stacking, wccn
from keras_cooc.heads.readout import Readout
from keras_cooc.methods.default.candidates import Kind
from keras_cooc.methods.default.selection import select

CLASSES = 6


def planted(labels, size, signal, seed, modes=1):
    """Unit rows about each class's centre, or about one of its several."""
    random = np.random.default_rng(seed)
    centres = random.normal(size=(labels.max() + 1, modes, size))
    rows = signal * centres[labels, random.integers(modes, size=len(labels))]
    rows += random.normal(size=rows.shape)
    return (rows / np.linalg.norm(rows, axis=1, keepdims=True)).astype("float32")


def five_folds(count):
    fold = np.random.default_rng(0).integers(5, size=count)
    return [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in range(5)]


def chosen(rows, labels, kinds=None, held_out=None):
    kinds = {name: Kind(name, 1.0) for name in rows} | (kinds or {})
    tables = {name: Embeddings(np.array_split(x, 2)) for name, x in rows.items()}
    return select(
        kinds, tables, labels, five_folds(len(labels)) if held_out is None else held_out, 0
    )


def readout_of(selection):
    scorer = combined.scorer(selection.descriptors, selection.shared)
    classes = [str(label) for label in range(len(selection.shared["biases"]))]
    decision = calibration.calibrate(np.zeros((0, len(classes))), None, np.eye(len(classes)), 0.95)
    statistics = combined.statistics(selection.descriptors, selection.shared)
    return Readout(classes, None, scorer, decision, statistics)


def logits(readout, rows):
    return readout.scorer({"embedding": np.hstack([rows[name] for name in readout.terms])}).numpy()


def some(rows, which):
    return {name: x[which] for name, x in rows.items()}


def used(selection):
    return {choice["name"] for choice in selection.choices if choice["used"]}


@pytest.mark.parametrize("rank", [512, 20])
def test_held_out_scores_are_those_of_a_head_that_never_saw_the_photos(rank, monkeypatch):
    monkeypatch.setattr(wccn, "RANK", rank)
    monkeypatch.setattr(wccn, "SHRINKAGES", (0.01,))
    labels = np.arange(90) % 3
    rows, train, score = planted(labels, 40, 0.5, 0), np.arange(60), np.arange(60, 90)
    fitted = wccn.fit(Embeddings([rows]), labels, [(train, score)], 0, nearest=True)

    # The training rows' part of the leading directions.
    leading = np.linalg.svd(rows - rows.mean(0), full_matrices=False)[0][train, :rank]
    basis = np.linalg.qr((rows[train] - rows[train].mean(0)).T @ leading)[0]
    means = np.stack([rows[train][labels[train] == label].mean(0) for label in range(3)])
    residuals = (rows[train] - means[labels[train]]) @ basis @ basis.T
    values, axes = np.linalg.eigh(
        np.eye(40) + residuals.T @ residuals / np.square(residuals).sum() / 0.01
    )

    def cosines(others):
        return cosine_similarity(
            *((x - means.mean(0)) @ axes / values**0.5 for x in (rows[score], others))
        )

    np.testing.assert_allclose(fitted.means, cosines(means), atol=1e-3)
    with_photos = cosines(means[labels[train]] + residuals)
    nearest = [with_photos[:, labels[train] == label].max(1) for label in range(3)]
    np.testing.assert_allclose(fitted.nearest, np.transpose(nearest), atol=1e-3)


def test_the_sketch_of_many_photos_finds_the_leading_directions(monkeypatch):
    monkeypatch.setattr(wccn, "RANK", 8)
    monkeypatch.setattr(wccn, "_GRAM_ROWS", 10)
    rows = np.random.default_rng(0).normal(size=(300, 50)) * np.r_[[20] * 5, [1] * 45] + 100
    basis = wccn._leading_directions(Embeddings([rows]), 0)
    np.testing.assert_allclose(np.linalg.norm(basis[:5], axis=1), 1, atol=0.01)


def test_stacking_recovers_the_weights_that_made_the_labels():
    random = np.random.default_rng(0)
    scores = {name: 0.1 * random.normal(size=(2000, 4)) for name in "abc"}
    log_counts = np.log([8, 4, 2, 1])
    chances = softmax(20 * scores["a"] + 8 * scores["b"] + 0.7 * log_counts, axis=1)
    labels = (random.random((2000, 1)) > chances.cumsum(1)).sum(1)
    stack = stacking.fit(scores, dict.fromkeys(scores, 1), labels, log_counts)
    assert stack.weights == pytest.approx({"a": 20, "b": 8, "c": 0}, abs=1.5)
    assert stack.frequency == pytest.approx(0.7, abs=0.1)


def test_noise_is_left_out_and_two_weak_descriptors_beat_either():
    labels = np.arange(1800) % CLASSES
    rows = {"a": planted(labels, 30, 0.3, 0), "b": planted(labels, 30, 0.3, 1)}
    rows["noise"] = planted(labels, 30, 0, 2)
    selection = chosen(some(rows, slice(1200)), labels[:1200])
    assert list(selection.descriptors) == ["a", "b"] and used(selection) == {"a", "b"}

    def accuracy(selection):
        return np.mean(
            logits(readout_of(selection), some(rows, slice(1200, None))).argmax(1) == labels[1200:]
        )

    for name in "ab":
        assert (
            accuracy(selection) > accuracy(chosen({name: rows[name][:1200]}, labels[:1200])) + 0.08
        )


def test_with_nothing_to_hold_out_the_usual_shares_stand():
    labels = np.arange(3)
    rows = {name: planted(labels, 10, 1, seed) for seed, name in enumerate("ab")}
    selection = chosen(rows, labels, {"a": Kind("a", 3.0, nearest=True)}, held_out=[])
    weights = [own["weights"] for own in selection.descriptors.values()]
    np.testing.assert_allclose(weights, [[0.75, 0], [0.25, 0]], atol=1e-4)
    assert "%" not in selection.choices[0]["finding"].partition("of the score")[2]


@pytest.mark.parametrize(("signal", "kept"), [(0.3, "plain"), (0.6, "rival")])
def test_a_rival_must_do_clearly_better(signal, kept):
    labels = np.arange(300) % CLASSES
    rows = {"plain": planted(labels, 30, 0.3, 0), "rival": planted(labels, 30, signal, 0)}
    selection = chosen(rows, labels, {"rival": Kind("rival", 1.0, rival="plain")})
    assert list(selection.descriptors) == [kept]


def test_a_descriptor_that_can_be_drawn_is_always_kept():
    labels = np.arange(600) % CLASSES
    rows = {"global": planted(labels, 30, 0.4, 0), "pairs": planted(labels, 30, 0, 1)}
    assert "pairs" in chosen(rows, labels, {"global": Kind("global", 1.0, pairs=False)}).descriptors


@pytest.fixture(scope="module")
def several_looks():
    """Classes that each look one of eight ways, and what was chosen for all but the last."""
    labels = np.arange(600) % CLASSES
    rows, known = {"a": planted(labels, 24, 2, 0, modes=8)}, np.flatnonzero(labels[:300] < 5)
    return (
        rows,
        labels,
        chosen(some(rows, known), labels[known], {"a": Kind("a", 1.0, nearest=True)}),
    )


def test_the_nearest_photo_is_used_for_classes_of_several_looks_and_not_for_others(several_looks):
    rows, labels, selection = several_looks
    assert "each class's nearest photo" in used(selection)
    test = 300 + np.flatnonzero(labels[300:] < 5)
    assert np.mean(logits(readout_of(selection), some(rows, test)).argmax(1) == labels[test]) > 0.95

    plain = chosen({"a": planted(labels, 24, 0.4, 0)}, labels, {"a": Kind("a", 1.0, nearest=True)})
    assert "exemplars" not in plain.descriptors["a"]


def test_enrolment_adds_a_class_with_its_photos_and_leaves_the_others_alone(several_looks):
    rows, labels, selection = several_looks
    old, new = readout_of(selection), rows["a"][:300][labels[:300] == 5]
    once = combined.enroll(old, new, ["0.5"] * 50)
    twice = combined.enroll(combined.enroll(old, new[:9], ["0.5"] * 9), new[9:], ["0.5"] * 41)
    scores = logits(once, rows)
    np.testing.assert_allclose(logits(twice, rows), scores, atol=1e-3)
    np.testing.assert_allclose(np.delete(scores, 1, axis=1), logits(old, rows), atol=1e-3)
    assert np.mean(scores[300:][labels[300:] == 5].argmax(1) == 1) > 0.9
    assert combined.enroll(old, new[:2], ["x", "y"], keep=False).classes == ["x", "y"]


def test_slopes_are_the_gradient_where_a_photo_matches_no_class():
    labels = np.arange(120) % 3
    rows = {"a": planted(labels, 200, 0.3, 0), "b": planted(labels, 100, 0.3, 1)}
    readout = readout_of(chosen(rows, labels))
    strangers = {name: planted(np.zeros(500, int), x.shape[1], 0, 2) for name, x in rows.items()}
    scores = logits(readout, strangers)
    linear = np.hstack(list(strangers.values())) @ combined.slopes(readout, 1)
    assert np.corrcoef(linear, scores[:, 1] - scores.mean(1))[0, 1] > 0.97
