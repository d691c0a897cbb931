import shutil

import pytest

from keras_cooc import data
from keras_cooc.data import partition
from keras_cooc.errors import DataError


@pytest.fixture
def folder(tiny_photos, tmp_path):
    return shutil.copytree(tiny_photos, tmp_path / "birds")


def paths(examples):
    return {example.path for example in examples}


def test_validation_photos_are_learned_from_only_when_there_are_test_photos(folder):
    (folder / "test").rename(folder / "val")
    photos = partition.for_fit(data.load(folder))
    assert {e.split for e in photos.test} == {"val"} and {e.split for e in photos.train} == {
        "train"
    }


def test_validation_photos_beside_only_test_photos_are_the_training_photos(folder):
    (folder / "train").rename(folder / "val")
    photos = partition.for_fit(data.load(folder))
    assert [e.split for e in photos.train] == ["train"] * 18 and len(photos.test) == 9


def test_a_held_out_fold_keeps_copies_together_and_every_class_in_training(folder):
    for photo in list(folder.glob("train/*/*")):
        shutil.copy(photo, photo.with_stem(f"{photo.stem} copy"))
    listing = data.load(folder / "train")
    for seed in range(5):
        photos = partition.for_fit(listing)
        photos.hold_out_a_fold(seed)
        assert {example.label for example in photos.train} == set(listing.classes)
        assert photos.test and len(photos.train + photos.test) == 36
        assert not {e.digest for e in photos.train} & {e.digest for e in photos.test}


def test_unknown_classes_are_left_out_by_name_or_refused(folder):
    listing = data.load(folder)
    photos = partition.for_evaluation(listing, ["other", *listing.classes[1:]])
    assert len(photos.test) == 6 and listing.classes[0] in photos.notes[-1]
    with pytest.raises(DataError, match="matched by name"):
        partition.for_evaluation(listing, ["cat", "dog"])


def test_one_class_is_refused(folder):
    for other in sorted(folder.glob("train/*"))[1:]:
        shutil.rmtree(other)
    with pytest.raises(DataError, match="one class"):
        partition.for_fit(data.load(folder))


def test_enrolment_leaves_out_the_photos_that_evaluate_scores(folder):
    (folder / "test").rename(folder / "val")
    listing = data.load(folder)
    enrolled = partition.for_enrolment(listing, listing.classes).enrol
    assert paths(enrolled) == paths(listing.split("train"))


def test_a_class_spelt_nearly_like_one_of_the_models_is_refused(folder):
    with pytest.raises(DataError, match=r"'capped-barred' would .* 'Capped barred'"):
        partition.for_enrolment(data.load(folder), ["Capped barred", "other"])
