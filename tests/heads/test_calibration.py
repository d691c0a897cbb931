import numpy as np
import pytest
from scipy.special import softmax

from keras_cooc.heads.calibration import DOUBTED_SHARE, calibrate, extend, temperature


def planted(count, scale, seed=0):
    random = np.random.default_rng(seed)
    scores = random.normal(size=(count, 6)).astype("float32")
    labels = (softmax(scale * scores, 1).cumsum(1) > random.random((count, 1))).argmax(1)
    return scores, labels


def test_recovers_a_planted_temperature():
    assert temperature(*planted(5000, 3.0))[0] == pytest.approx(3.0, rel=0.05)


def test_a_few_right_answers_do_not_give_certainty():
    scores = np.eye(3, dtype="float32")
    top = calibrate(scores, np.arange(3), scores)(scores)["probabilities"].numpy().max()
    assert 0.7 < top < 0.95


def test_flags_the_chosen_share_of_new_photos_like_the_held_out_ones():
    scores, labels = planted(3000, 3.0)
    doubtful = calibrate(scores, labels, scores)(planted(3000, 3.0, seed=1)[0])["doubtful"]
    assert np.mean(doubtful) == pytest.approx(DOUBTED_SHARE, abs=0.02)


def test_with_nothing_held_out_nothing_is_flagged():
    scores, labels = planted(50, 3.0)
    assert not calibrate(scores[:0], labels[:0], scores)(scores)["doubtful"].numpy().any()


def test_extending_keeps_each_old_class_with_its_name():
    scores, labels = planted(200, 3.0)
    old = calibrate(scores, labels, scores)
    new = extend(old, list("bcdefg"), list("abcdefg"))
    assert (new.typical[1:], new.scale, new.threshold) == (old.typical, old.scale, old.threshold)
