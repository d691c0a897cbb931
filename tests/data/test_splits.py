from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from keras_cooc.data import Example, folds, hold_out
from keras_cooc.data.splits import stable_folds
from keras_cooc.errors import SettingsError


def examples(sizes, group_size=1):
    return [
        Example(Path(f"{label}/{i}.jpg"), label, group=f"{label}{i // group_size}")
        for label, size in sizes.items()
        for i in range(size)
    ]


def tangled(seed):
    """Unequal classes, with groups of unequal sizes that run across them."""
    rng = np.random.default_rng(seed)
    return [
        Example(Path(f"{i}.jpg"), str(rng.geometric(0.3)), group=str(rng.integers(60)))
        for i in range(150)
    ]


def test_hold_out_is_stratified_and_spares_tiny_classes():
    given = examples({"a": 100, "b": 10, "c": 2, "d": 1})
    kept, held = hold_out(given, 0.2, seed=0)
    assert Counter(e.label for e in held) == {"a": 20, "b": 2, "c": 1}
    assert list(kept) == [e for e in given if e not in held]
    assert hold_out(given, 0.2, seed=0)[1] == held != hold_out(given, 0.2, seed=1)[1]
    assert hold_out(given, 0, seed=0) == (tuple(given), ())


def test_a_class_of_long_bursts_is_still_measured_unless_it_is_one_burst():
    _, held = hold_out(examples({"a": 20, "b": 10}, group_size=10), 0.1, seed=0)
    assert Counter(e.label for e in held) == {"a": 10}


@pytest.mark.parametrize("seed", range(5))
def test_groups_stay_whole_and_every_class_is_trained(seed):
    given = tangled(seed)
    kept, held = hold_out(given, 0.3, seed)
    assert not {e.group for e in kept} & {e.group for e in held}
    assert {e.label for e in kept} == {e.label for e in given}
    assert 0.2 < len(held) / len(given) < 0.45
    placed = set(zip((e.group for e in given), folds(given, 5, seed), strict=True))
    assert len(placed) == len({e.group for e in given})


def test_folds_spread_each_class_and_are_even():
    given = examples({"a": 23, "b": 2, "c": 2, "d": 2, "e": 1})
    numbers = folds(given, 5, seed=0)
    for label in "abcde":
        assert np.ptp(np.bincount(numbers[[e.label == label for e in given]], minlength=5)) <= 1
    assert np.ptp(np.bincount(numbers)) <= 2
    assert (numbers == folds(given, 5, seed=0)).all()
    assert (numbers != folds(given, 5, seed=1)).any()


def test_impossible_settings():
    with pytest.raises(SettingsError, match="below 1"):
        hold_out(examples({"a": 4}), 1.0)
    with pytest.raises(SettingsError, match="at least 2"):
        folds(examples({"a": 4}), 1)


def test_a_photo_keeps_its_fold_when_others_come_and_go():
    given = examples({"a": 300, "b": 200}, group_size=2)
    numbers = stable_folds(given, 5)
    rows = np.random.default_rng(0).permutation(500)[:200]
    assert (stable_folds([given[row] for row in rows], 5) == numbers[rows]).all()
    assert (numbers[::2] == numbers[1::2]).all() and np.bincount(numbers).min() > 60
    assert (stable_folds(given, 5, seed=1) != numbers).any()


def test_no_class_of_two_groups_lies_in_one_stable_fold():
    numbers = stable_folds(examples({f"class {n} ": 2 for n in range(50)}), 5)
    assert (numbers[::2] != numbers[1::2]).all()
