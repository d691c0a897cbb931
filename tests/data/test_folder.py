import os

import pytest

from keras_cooc.data import load
from keras_cooc.errors import DataError


@pytest.mark.parametrize(
    ("folders", "expected"),
    [
        ("a b/2020/june", "a:None b:None"),
        ("train/a test/a", "a:test a:train"),
        ("Train/a/deep valid/b", "a:train b:val"),
        ("TEST/a Validation/a training/a", "a:test a:val a:train"),
        ("test/a", "a:test"),
        ("bus car train", "bus:None car:None train:None"),
        ("control/day1 test/day1", "control:None test:None"),
        ("train/test train/train", "test:train train:train"),
        ("train/a test", "a:train"),
        ("extras/x test/a train/a", "a:test a:train"),
        ("test_set/a training_set/a training_set/b", "a:test a:train b:train"),
        ("TrainImages/a test/a", "a:train a:test"),
        ("train2017/a val2017/a", "a:train a:val"),
        ("restraint/x testudo/x", "restraint:None testudo:None"),
        ("steam-train test-tube", "steam-train:None test-tube:None"),
    ],
)
def test_layouts(tree, folders, expected):
    listing = load(tree(*(f"{folder}/1.jpg" for folder in folders.split())))
    assert [f"{e.label}:{e.split}" for e in listing.examples] == expected.split()


@pytest.mark.parametrize(
    ("files", "complaint"),
    [
        ("a/notes.txt", "no photos"),
        ("1.jpg 2.jpg", "folder of its own"),
        ("train/1.jpg test/2.jpg", "no class folders"),
        ("train/a/1.jpg holdout/a/2.jpg", "a split or a class"),
        ("seg_train/seg_train/a/1.jpg seg_test/seg_test/a/2.jpg", "splits or classes"),
        ("bus/may/1.jpg steam-train/may/2.jpg test-tube/may/3.jpg", "splits or classes"),
    ],
)
def test_layouts_that_cannot_be_understood(tree, files, complaint):
    with pytest.raises(DataError, match=complaint):
        load(tree(*files.split()))


def test_says_what_it_passed_over(tree):
    listing = load(tree("a/1.jpg", "a/2.CR2", "loose.jpg", "a/.DS_Store", "a/Thumbs.db"))
    assert len(listing.examples) == 1
    assert "loose.jpg" in listing.note
    assert listing.note.endswith(": a/2.CR2.")


def test_class_names_stay_text_in_one_spelling(tree):
    root = tree("train/Me\u0301sange/1.jpg", "test/Mésange/1.jpg", "train/=1+1, <b>/1.jpg")
    assert load(root).classes == ["=1+1, <b>", "Mésange"]


def test_a_name_that_is_not_utf8_gives_a_label_that_can_be_saved(tree):
    try:
        root = tree(os.fsdecode(b"caf\xe9/1.jpg"))
    except OSError:
        pytest.skip("this file system takes only UTF-8 names")
    assert load(root).classes == [r"caf\xe9"]
