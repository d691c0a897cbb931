"""Data as people have it: each arrangement gives its classes, or names both readings."""

import json

import pytest

from keras_cooc.data import load, partition
from keras_cooc.errors import DataError

TREES = ["ash", "birch", "cedar"]
ROWS = [(f"{tree[0]}{n}.jpg", tree) for tree in TREES for n in range(3)]
COCO = {
    "images": [{"id": at, "file_name": name} for at, (name, _) in enumerate(ROWS)],
    "annotations": [{"image_id": at, "category_id": at // 3} for at in range(len(ROWS))],
    "categories": [{"id": at, "name": tree} for at, tree in enumerate(TREES)],
}


def lines(header, row):
    return "\n".join([header, *(row(name, tree) for name, tree in ROWS)]).strip() + "\n"


@pytest.fixture
def put(tmp_path, scene):
    """Write three photos of each class into every folder named; {} stands for the class."""

    def put(*patterns):
        for start, pattern in enumerate(patterns):
            for at, (name, tree) in enumerate(ROWS):
                folder = tmp_path / pattern.format(tree, "conifer" if at > 5 else "broadleaf")
                folder.mkdir(parents=True, exist_ok=True)
                scene(len(ROWS) * start + at, (64, 48)).save(folder / name)
        return tmp_path

    return put


def assert_reads(listing, tested=0, classes=TREES):
    photos = partition.for_fit(listing)
    assert (len(photos.train), len(photos.test), photos.unreadable) == (9, tested, [])
    for photo in photos.train + photos.test:
        assert photo.label == classes["abc".index(photo.path.name[0])]


@pytest.mark.parametrize(
    ("folders", "tested"),
    [
        ("Trees/{0}", 0),
        ("seg_train/seg_train/{0} seg_test/seg_test/{0}", 9),
        ("trainset/{0} testset/{0}", 9),
        ("{0} test/{0}", 9),
        ("train_mini/{0} public_test", 0),
        ("train/{0} validation/{0} test/unknown", 9),
        ("train/{0}/images val/images", 0),
        ("{0} #recycle/{0}", 0),
        ("{0} Trees/{0}", 0),
    ],
)
def test_folders(put, folders, tested):
    assert_reads(load(put(*folders.split())), tested)


@pytest.mark.parametrize(
    ("folders", "names"),
    [("colour/{0} segmented/{0}", "colour.*ash"), ("{1}/{0}", "conifer.*cedar")],
)
def test_two_readings_are_both_shown(put, folders, names):
    root = put(*folders.split())
    with pytest.raises(DataError, match=f"{names}.*--class-depth 2"):
        load(root)
    assert load(root, class_depth=2).classes == TREES


def test_a_table_beside_flat_folders(put):
    root = put("train_images", "test_images")
    (root / "train.csv").write_text(lines("image_id,label", "{},{}".format))
    (root / "sample_submission.csv").write_text(lines("image_id,label", "{},ash".format))
    listing = load(root)
    assert {example.path.parent.name for example in listing.examples} == {"train_images"}
    assert_reads(listing)


def studio(name, tree):
    result = [{"value": {"choices": [tree]}, "type": "choices"}]
    return {
        "data": {"image": f"/data/upload/1/0a1b2c3d-{name}"},
        "annotations": [{"result": result}],
    }


TABLES = {
    "metadata.jsonl": lines("", lambda n, t: json.dumps({"file_name": f"photos/{n}", "label": t})),
    "no suffix.csv": lines("id,breed", lambda n, t: f"{n[:-4]},{t}"),
    "id is the label.csv": lines("Image,Id", "{},{}".format),
    "one-hot.csv": lines(
        "filename, ash, birch, cedar", lambda n, t: ", ".join([n, *(f"{t == x:d}" for x in TREES)])
    ),
    "another machine.csv": lines("path,label", r"C:\Field\upload\{},{}".format),
    "failed lookups.csv": lines("path,label", "{},{}".format) + "a0.jpg,#N/A\nb0.jpg,#WERT!\n",
    "coco.json": json.dumps(COCO),
    "mapping.json": json.dumps(dict(ROWS)),
    "label studio.json": json.dumps([studio(*row) for row in ROWS]),
    "title and index.csv": lines(
        "Trees, 2024\n,id,tree", lambda n, t: f"{n[1]}{ord(n[0])},{n[:-4]},{t}"
    ),
    "upper case.tsv": lines("", lambda n, t: f"{t}\t{n.upper()}"),
    "urls.csv": lines("url;kind", "https://example.org/x/{}?size=1;{}".format),
}


@pytest.mark.parametrize("name", TABLES)
def test_tables(put, name):
    root = put("photos")
    (root / name).write_text(TABLES[name])
    for listing in (load(root / name, root / "photos"), load(root / name), load(root)):
        assert_reads(listing)


def test_a_list_without_a_header(put):
    root = put("photos")
    (root / "t.txt").write_text(lines("", lambda n, t: f"{n} {TREES.index(t)}{'.0' * ('1' in n)}"))
    assert_reads(load(root / "t.txt", root / "photos"), classes="012")


def test_a_class_may_be_a_taxonomic_rank(put):
    table = put("photos") / "t.csv"
    rank = {"ash": "Dicots", "birch": "Dicots", "cedar": "Conifers"}
    table.write_text(lines("filename,class,scientific_name", lambda n, t: f"{n},{rank[t]},{t}"))
    with pytest.raises(DataError, match=r"'class' or 'scientific_name' .* --label-column"):
        load(table)
    assert_reads(load(table, label_column="Scientific name"))
    joined = [f"{rank[tree]} {tree}" for tree in TREES]
    assert_reads(load(table, label_column=["class", "scientific_name"]), classes=joined)


def test_a_name_that_two_photos_have_is_never_guessed(put):
    root = put("north", "south")
    (root / "t.csv").write_text(lines("path,label", "{},{}".format))
    with pytest.raises(DataError, match=r"a0\.jpg could be .*north.* or .*south"):
        load(root / "t.csv")
    (root / "t.csv").write_text(lines("path,label", "/mnt/north/{},{}".format))
    (root / "north/a0.jpg").unlink()
    assert not load(root / "t.csv").examples[0].path.exists()


def test_what_was_understood_is_said_and_long_lists_go_to_a_file(put, cache, caplog):
    root = put("photos/{0}") / "photos"
    for number in range(9):
        (root / f"ash/broken{number}.jpg").touch()
    with caplog.at_level("INFO", "keras_cooc"):
        partition.for_fit(load(root))
    warning, classes, splits = caplog.messages
    assert classes.endswith("ash (3); birch (3); cedar (3)") and "9 photos to learn" in splits
    assert "ash/broken0.jpg" in warning and str(root) not in warning and "and 6 more" in warning
    (file,) = cache.rglob("notes.txt")
    assert str(file) in warning and file.read_text().count("ash/broken") == 9
