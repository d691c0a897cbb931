import numpy as np
import pytest

from benchmarks.copies import KINDS
from keras_cooc.data import Example, twins
from keras_cooc.data.duplicates import thumbnail


def fingerprints(pictures, subjects, noise=0.3):
    """Stand in for a backbone, which puts photos of one subject near each other."""
    random = np.random.default_rng(0)
    vectors = random.normal(size=(100, 64))[subjects]
    vectors += random.normal(0, noise, vectors.shape)
    photos = [Example("x", "x", thumbnail=thumbnail(np.asarray(x)).tobytes()) for x in pictures]
    return twins.Fingerprints(twins.outlines_of(photos), twins.shortened(vectors))


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_copy_is_found_among_other_photos_and_in_a_memory(kind, scene):
    random, originals = np.random.default_rng(0), [scene(seed) for seed in range(20)]
    copies = [KINDS[kind](picture, random) for picture in originals]
    photos = fingerprints(originals + copies, [*range(20)] * 2)
    for known in (0, 20):
        found = twins.find(photos, known)
        assert len(found) >= 18 and all(copy == original + 20 for copy, original in found)


@pytest.mark.parametrize("kind", ["mirrored", "turned", "bordered", "resized"])
def test_copies_of_the_whole_picture_need_no_backbone(kind, scene):
    pictures = [scene(seed) for seed in range(9)]
    pictures.append(KINDS[kind](pictures[3], np.random.default_rng(0)))
    outlines, vectors = fingerprints(pictures, range(10))
    assert twins.find(twins.Fingerprints(outlines, vectors[:, :0])) == [(9, 3)]


def test_look_alikes_are_no_copies(scene):
    assert twins.find(fingerprints(map(scene, range(30)), [0] * 30, noise=0.01)) == []


def test_of_a_fixed_cameras_photos_only_the_copy_is_found(scene):
    views = [scene(0) for _ in range(20)]
    for i, view in enumerate(views):
        view.paste(scene(i + 1, (24, 24)), (20 + 5 * i, 20 + 17 * (i % 4)))
    photos = fingerprints([*views, views[7].reduce(2)], [*range(20), 7], noise=0.1)
    assert twins.find(photos) == [(20, 7)]


def test_a_subject_on_another_background_is_found_if_the_backbone_agrees(scene):
    pictures = [scene(seed) for seed in range(12)]
    pictures.append(scene(50))
    pictures[-1].paste(pictures[3].crop((30, 35, 130, 85)), (30, 35))
    assert twins.find(fingerprints(pictures, [*range(12), 3], noise=0.2)) == [(12, 3)]
    assert twins.find(fingerprints(pictures, [*range(12), 3], noise=0.5)) == []
