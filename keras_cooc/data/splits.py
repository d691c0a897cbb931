"""Seeded splits that keep each group on one side.

scikit-learn's `StratifiedGroupKFold` refuses tiny classes, and can hold out a whole class.
"""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from keras_cooc.data.listing import Example
from keras_cooc.errors import SettingsError

FOLDS = 5
# When cross-validation gives the figure that users see. Five would understate it by points.
REPORTED_FOLDS = 10


def hold_out(
    examples: Sequence[Example], fraction: float, seed: int = 0
) -> tuple[tuple[Example, ...], tuple[Example, ...]]:
    """Return (kept, held), each in the given order, with about `fraction` of each class held.

    Every class keeps at least one example, and gives at least one if its groups allow.

    Args:
        examples: The photos.
        fraction: From 0 to below 1.
        seed: Chooses among the possible splits.

    Returns:
        The examples that are kept, and those that are held out.

    Example:
        >>> kept, held = hold_out(keras_cooc.data.load("birds").split("train"), 1 / 3)
        >>> len(kept), len(held)
        (12, 6)
    """
    if not 0 <= fraction < 1:
        raise SettingsError(f"The share to hold out must be from 0 to below 1, got {fraction}.")
    sizes = Counter(example.label for example in examples)
    share = {label: max(1, round(fraction * size)) / size for label, size in sizes.items()}
    groups = _shuffled_groups(examples, seed) if fraction else []
    taken: Counter[str] = Counter()
    held: set[int] = set()

    def hold(members: list[int], counts: Counter[str]) -> None:
        if all(taken[label] + count < sizes[label] for label, count in counts.items()):
            taken.update(counts)
            held.update(members)

    # Keeping in step with the share of what has been seen gives both sides groups of every size.
    seen: Counter[str] = Counter()
    for members, counts in groups:
        seen.update(counts)
        change_in_squared_error = sum(
            count * (count + 2 * (taken[label] - share[label] * seen[label]))
            for label, count in counts.items()
        )
        if change_in_squared_error < 0:
            hold(members, counts)
    # A class whose groups all overshoot gives its smallest, so that it is still measured.
    for members, counts in reversed(groups):
        if not all(taken[label] for label in counts):
            hold(members, counts)
    return (
        tuple(example for i, example in enumerate(examples) if i not in held),
        tuple(example for i, example in enumerate(examples) if i in held),
    )


def folds(examples: Sequence[Example], count: int, seed: int = 0) -> np.ndarray:
    """Return each example's fold, from 0 to `count - 1`.

    Each class is spread as evenly as its groups allow, so only a class of one group is ever
    missing from the other folds. With fewer groups than folds, the last folds are empty.

    Args:
        examples: The photos.
        count: How many folds to make.
        seed: Chooses among the possible splits.

    Returns:
        Integers (examples,).

    Example:
        >>> np.bincount(folds(keras_cooc.data.load("birds").examples, 3)).tolist()
        [9, 9, 9]
    """
    if count < 2:
        raise SettingsError(f"Expected at least 2 folds, got {count}.")
    fold_of = np.zeros(len(examples), int)
    filled: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(count, int))
    totals = np.zeros(count, int)
    for members, counts in _shuffled_groups(examples, seed):
        crowding = np.sum([filled[label] * size for label, size in counts.items()], axis=0)
        fold = np.lexsort((totals, crowding))[0]
        fold_of[members] = fold
        totals[fold] += len(members)
        for label, size in counts.items():
            filled[label][fold] += size
    return fold_of


def stable_folds(examples: Sequence[Example], count: int, seed: int = 0) -> np.ndarray:
    """Return each surveyed example's fold, by a hash of its group, or else of its picture.

    So a photo keeps its fold when others come and go. The one exception: if all groups of a class
    fall into one fold, one of them moves to the next, so that the class can be measured.
    """
    keys = [example.group or example.key for example in examples]
    hashes = {key: hashlib.sha256(ascii((seed, key)).encode()).digest() for key in keys}
    fold_of = {key: int.from_bytes(digest[:8]) % count for key, digest in hashes.items()}
    groups = defaultdict(set)
    for example, key in zip(examples, keys, strict=True):
        groups[example.label].add(key)
    for _, own in sorted(groups.items()):
        if len(own) > 1 and len({fold_of[key] for key in own}) == 1:
            moved = min(own, key=hashes.__getitem__)
            fold_of[moved] = (fold_of[moved] + 1) % count
    return np.array([fold_of[key] for key in keys], int)


def _shuffled_groups(
    examples: Sequence[Example], seed: int
) -> list[tuple[list[int], Counter[str]]]:
    """Return each group's members and its count of each class, in a seeded order.

    Large groups come first, so that small ones are left to even things out.
    """
    by_name: dict[str | int, list[int]] = defaultdict(list)
    for i, example in enumerate(examples):
        by_name[i if example.group is None else example.group].append(i)
    groups = [(group, Counter(examples[i].label for i in group)) for group in by_name.values()]
    shuffled = [groups[i] for i in np.random.default_rng(seed).permutation(len(groups))]
    return sorted(shuffled, key=lambda group: -len(group[0]))
