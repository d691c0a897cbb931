import os

import pytest

from keras_cooc.data import load
from keras_cooc.errors import DataError


@pytest.mark.parametrize(
    ("folders", "expected"),
    [
        ("a b/2020/june", "a:None b:None"),
        ("train/a test/a", "a:test a:train"),
        ("Train/a/deep valid/A valid/b", "a:train a:val"),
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
        ("a/train a/val b/train", "a:train a:val b:train"),
        ("a/images b/images", "a:None b:None"),
        ("a b backup/a backup/b", "a:None b:None"),
        ("x/y/train/a x/y/train/b x/y/valset/b", "a:train b:train b:val"),
        ("test/a train/a train/b train_old/a train_old/c", "a:test a:train b:train"),
        ("tern/june", "tern:None"),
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
        (
            "train/a/1.jpg holdout/a/2.jpg",
            "holdout; train .--class-depth 1., or .* a .--class-depth 2",
        ),
        ("tern/1.jpg tern/may/2.jpg tern/june/3.jpg", "tern .*june; may"),
        ("bus/may/1.jpg steam-train/may/2.jpg test-tube/may/3.jpg", "--class-depth"),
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


def test_the_depth_or_a_models_classes_choose_between_two_readings(tree):
    root = tree(*(f"{x}/1.jpg" for x in ["gulls/herring", "gulls/mew", "terns/arctic", "puffin"]))
    groups, species = ["gulls", "puffin", "terns"], ["arctic", "herring", "mew", "puffin"]
    assert load(root, class_depth=1).classes == load(root, known=["gulls"]).classes == groups
    assert (
        load(root, class_depth=2).classes == load(root, known=["mew", "puffin"]).classes == species
    )


def test_a_subfolder_that_cannot_be_listed_is_named_and_passed_over(tree, monkeypatch, caplog):
    def scandir(folder, real=os.scandir):
        if folder.name == "locked":
            raise PermissionError(13, "Permission denied")
        return real(folder)

    root = tree("a/1.jpg", "b/1.jpg", "locked/1.jpg")
    monkeypatch.setattr(os, "scandir", scandir)
    assert load(root).classes == ["a", "b"] and "locked, which cannot be listed" in caplog.text


@pytest.mark.parametrize(
    ("table", "classes"),
    [
        ("path,label\na/1.jpg,0\na/2.jpg,0\nb/3.jpg,1\nb/4.jpg,1", ["a", "b"]),
        ("path,by\na/1.jpg,Ana\na/2.jpg,Rui\nb/3.jpg,Ana\nb/4.jpg,Rui", ["a", "b"]),
        ("path,by,on\na/1.jpg,Ana,x\na/2.jpg,Rui,y", ["a", "b"]),
        ("path,label\na/1.jpg,a\na/2.jpg,c\nb/3.jpg,b\nb/4.jpg,b", None),
    ],
)
def test_a_table_beside_class_folders_changes_nothing_silently(tree, table, classes):
    root = tree("a/1.jpg", "a/2.jpg", "b/3.jpg", "b/4.jpg")
    (root / "about.csv").write_text(table)
    if classes:
        assert load(root).classes == classes
    else:
        with pytest.raises(DataError, match=r"about\.csv gives .* --class-depth"):
            load(root)


def test_a_table_in_each_split_labels_it(tree):
    root = tree(*(f"{split}/{n}.jpg" for split in ("train", "valid") for n in (1, 2)))
    for split in ("train", "valid"):
        (root / split / "_classes.csv").write_text("filename, a, b\n1.jpg, 1, 0\n2.jpg, 0, 1\n")
    found = [(e.path.parent.name, e.label, e.split) for e in load(root).examples]
    assert found == [(x, c, x.removesuffix("id")) for x in ("train", "valid") for c in "ab"]
