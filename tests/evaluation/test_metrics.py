import json
from pathlib import Path

import numpy as np
import pytest
import scipy.special
import scipy.stats
from sklearn import metrics
from sklearn.calibration import calibration_curve

from keras_cooc import Evaluation
from keras_cooc.data import Example

CLASSES = list("abcdefgh")


def evaluation_of(labels, probabilities):
    examples = [Example(Path(f"{n}.jpg"), CLASSES[label]) for n, label in enumerate(labels)]
    return Evaluation(CLASSES, examples, probabilities, np.zeros(len(labels), bool))


@pytest.fixture(scope="module")
def scored():
    """Classes of unequal size, the last of which has no photo."""
    rng = np.random.default_rng(0)
    labels = rng.choice(7, 500, p=np.arange(1, 8) / 28)
    probabilities = scipy.special.softmax(rng.normal(0, 2, (500, 8)) + 3 * np.eye(8)[labels], 1)
    return evaluation_of(labels, probabilities), labels, probabilities


def test_accuracies_match_scikit_learn(scored):
    evaluation, labels, probabilities = scored
    recalls = metrics.recall_score(labels, probabilities.argmax(1), labels=range(7), average=None)
    figures = json.loads(json.dumps(evaluation.figures()))
    ranks = [
        metrics.top_k_accuracy_score(labels, probabilities, k=k, labels=range(8))
        for k in range(1, 8)
    ]
    assert figures["rank_n"] == pytest.approx([*ranks, 1])
    assert (figures["top1"], figures["top5"]) == pytest.approx((ranks[0], ranks[4]))
    assert figures["per_class"] == pytest.approx(dict(zip("abcdefg", recalls, strict=True)))
    assert figures["mean_per_class"] == pytest.approx(recalls.mean())


@pytest.mark.parametrize(("right", "photos"), [(0, 5), (1, 1), (7, 10), (728, 801)])
def test_the_interval_is_wilsons(right, photos):
    evaluation = evaluation_of([0] * photos, np.eye(8)[[0] * right + [1] * (photos - right)])
    # Its ends are the two shares p from which the accuracy is 1.96 of their standard errors away.
    k = 1.959964**2 / photos
    ends = np.roots([1 + k, -2 * right / photos - k, (right / photos) ** 2])
    assert evaluation.interval == pytest.approx(sorted(ends), abs=1e-6)


def test_calibration_matches_scikit_learn(scored):
    evaluation, labels, probabilities = scored
    confidence = probabilities.max(1)
    right, said = calibration_curve(probabilities.argmax(1) == labels, confidence, n_bins=10)
    counts = np.histogram(confidence, 10, (0, 1))[0]
    counts = counts[counts > 0]
    np.testing.assert_allclose(evaluation.reliability, np.stack([counts, said, right], 1))
    assert evaluation.calibration_error == pytest.approx(counts @ abs(right - said) / 500)


def test_confusions_match_scikit_learn(scored):
    evaluation, labels, probabilities = scored
    matrix = metrics.confusion_matrix(labels, probabilities.argmax(1), labels=range(8))
    np.fill_diagonal(matrix, 0)
    counts = [[evaluation.confusions[true, said] for said in CLASSES] for true in CLASSES]
    np.testing.assert_array_equal(counts, matrix)

    pairs = [tuple(map(CLASSES.index, pair)) for pair in evaluation.most_confused(10)]
    largest = sorted(np.triu(matrix + matrix.T).ravel(), reverse=True)[:10]
    assert [matrix[a, b] + matrix[b, a] for a, b in pairs] == largest
    assert all(matrix[a, b] >= matrix[b, a] for a, b in pairs)


def test_a_tie_is_not_counted_right_for_every_class():
    evaluation = evaluation_of(range(8), np.full((8, 8), 1 / 8))
    assert evaluation.top1 == 1 / 8
    assert evaluation.confusions.total() == 7
