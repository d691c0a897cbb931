import numpy as np
import pytest
from scipy.special import softmax

from keras_cooc.heads.calibration import MISFIT_SHARE, calibrate, extend, temperature


def planted(count, scale, seed=0):
    random = np.random.default_rng(seed)
    scores = random.normal(size=(count, 6)).astype("float32")
    labels = (softmax(scale * scores, 1).cumsum(1) > random.random((count, 1))).argmax(1)
    return scores, labels


def test_recovers_a_planted_temperature():
    assert temperature(*planted(5000, 3.0))[0] == pytest.approx(3.0, rel=0.05)


def test_a_few_right_answers_do_not_give_certainty():
    scores = np.eye(3, dtype="float32")
    top = calibrate(scores, np.arange(3), scores, 0.95)(scores)["probabilities"].numpy().max()
    assert 0.7 < top < 0.95


def test_flags_the_chosen_share_of_new_photos_as_unknown():
    scores, labels = planted(3000, 3.0)
    unknown = calibrate(scores, labels, scores, 0.95)(planted(3000, 3.0, seed=1)[0])["unknown"]
    assert np.mean(unknown) == pytest.approx(MISFIT_SHARE, abs=0.02)


@pytest.mark.parametrize("target", [0.8, 0.9, 0.95, 0.99])
@pytest.mark.parametrize("scale", [2.0, 3.0])
def test_unflagged_answers_are_right_as_often_as_asked(target, scale):
    scores, labels = planted(4000, scale)
    new, truth = planted(40_000, scale, seed=1)
    passed = calibrate(scores, labels, scores, target)(new)["doubtful"].numpy() == 0
    assert np.mean((new.argmax(1) == truth)[passed]) == pytest.approx(target, abs=0.015)


def test_an_answer_that_is_likelier_wrong_than_right_never_passes_by_default():
    scores, labels = planted(2000, 30.0)
    tie = np.float32([[9, 9, 8.99, -9, -9, -9]])
    answer = calibrate(scores, labels, scores, 0.95)(tie)
    assert (answer["doubtful"][0], answer["unknown"][0]) == (1, 0)


def test_with_nothing_held_out_nothing_is_flagged():
    scores, labels = planted(50, 3.0)
    assert not calibrate(scores[:0], labels[:0], scores, 0.95)(scores)["doubtful"].numpy().any()


def test_extending_keeps_each_old_class_with_its_name():
    scores, labels = planted(200, 3.0)
    old = calibrate(scores, labels, scores, 0.95)
    new = extend(old, list("bcdefg"), list("abcdefg"))
    assert (new.typical[1:], new.scale, new.threshold) == (old.typical, old.scale, old.threshold)
