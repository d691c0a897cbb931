import shutil

import pytest
from PIL import Image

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
    photos = partition.for_fit(data.load(folder), 0)
    assert {e.split for e in photos.test} == {"val"} and {e.split for e in photos.train} == {
        "train"
    }


def test_validation_photos_beside_only_test_photos_are_the_training_photos(folder):
    (folder / "train").rename(folder / "val")
    photos = partition.for_fit(data.load(folder), 0)
    assert [e.split for e in photos.train] == ["train"] * 18 and len(photos.test) == 9


def test_our_split_keeps_copies_together_and_evaluate_finds_it_again(folder):
    for photo in list(folder.glob("train/*/*")):
        shutil.copy(photo, photo.with_stem(f"{photo.stem} copy"))
    listing = data.load(folder / "train")
    photos = partition.for_fit(listing, 0)
    learned = {example.digest for example in photos.train}
    assert {example.label for example in photos.test} == set(listing.classes)
    assert not learned & {example.digest for example in photos.test}
    assert paths(partition.for_evaluation(listing, listing.classes, learned).test) == paths(
        photos.test
    )


def test_scoring_only_training_photos_is_said_to_flatter(folder):
    listing = data.survey(data.load(folder / "train")).listing
    photos = partition.for_evaluation(
        listing, listing.classes, {e.digest for e in listing.examples}
    )
    assert len(photos.test) == 18 and "flatters" in photos.notes[-1]


def test_unknown_classes_are_left_out_by_name_or_refused(folder):
    listing = data.load(folder)
    photos = partition.for_evaluation(listing, ["other", *listing.classes[1:]], ())
    assert len(photos.test) == 6 and listing.classes[0] in photos.notes[-1]
    with pytest.raises(DataError, match="matched by name"):
        partition.for_evaluation(listing, ["cat", "dog"], ())


def test_one_class_is_refused(folder):
    for other in sorted(folder.glob("train/*"))[1:]:
        shutil.rmtree(other)
    with pytest.raises(DataError, match="one class"):
        partition.for_fit(data.load(folder), 0)


def test_enrolment_passes_over_learned_photos_and_those_that_evaluate_scores(folder):
    (folder / "test").rename(folder / "val")
    listing = data.survey(data.load(folder)).listing
    new, *old = listing.split("train")
    learned = {example.digest for example in old}
    assert paths(partition.for_enrolment(listing, listing.classes, learned).enrol) == {new.path}
    with pytest.raises(DataError, match="already"):
        partition.for_enrolment(listing, listing.classes, learned | {new.digest})


def test_evaluate_leaves_out_a_smaller_copy_of_a_learned_photo(folder):
    listing = data.survey(data.load(folder / "train")).listing
    learned = listing.examples[0]
    Image.open(learned.path).reduce(2).save(learned.path.with_stem("small"))
    photos = partition.for_evaluation(
        data.load(folder / "train"), listing.classes, {learned.digest}
    )
    assert paths(photos.test) == paths(listing.examples[1:])
