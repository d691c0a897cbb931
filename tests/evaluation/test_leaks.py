"""Labels that mean nothing must give chance, however the photos are copied."""

import csv
import shutil

import numpy as np
import pytest
from PIL import Image

import keras_cooc
from benchmarks.copies import KINDS

PHOTOS = 48


def write(folder, pictures, name="", **options):
    for number, picture in enumerate(pictures):
        (folder / "abc"[number % 3]).mkdir(parents=True, exist_ok=True)
        picture.save(folder / "abc"[number % 3] / f"{number}{name}.jpg", **options)
    return folder


def table(folder):
    with (folder / "predictions.csv").open(newline="") as file:
        return {row["path"]: row for row in csv.DictReader(file)}


@pytest.fixture(scope="module")
def pictures():
    random = np.random.default_rng(0)

    def layer(cells):
        noise = random.integers(0, 256, (cells, cells, 3), np.uint8)
        return Image.fromarray(noise).resize((160, 120))

    means = (np.mean([*map(layer, (3, 7, 16))], axis=0) for _ in range(PHOTOS))
    return [Image.fromarray(each.astype(np.uint8)) for each in means]


@pytest.fixture(scope="module")
def copies(pictures):
    random, kinds = np.random.default_rng(0), ["mirrored", "turned", "bordered", "watermarked"]
    return [KINDS[kinds[n % 4]](picture, random) for n, picture in enumerate(pictures)]


@pytest.fixture(scope="module")
def fitted(pictures, copies, tiny_options, tmp_path_factory):
    root = tmp_path_factory.mktemp("leaks")
    write(write(root / "photos", pictures), copies, " copy")
    return keras_cooc.fit(root / "photos", out=root / "model", **tiny_options), root / "photos"


def test_copies_share_a_group_and_a_fold_and_so_give_chance(fitted):
    model, _ = fitted
    rows, figures = table(model.folder), model.record.figures
    assert figures["cross_validated"] and figures["top1"] < 0.5
    assert len(rows) == figures["images"] == len(model.learned) == 2 * PHOTOS
    assert np.mean([x["label"] == x["predicted"] for x in rows.values()]) == figures["top1"]
    pairs = [(x, rows[path.replace(" copy", "")]) for path, x in rows.items() if " copy" in path]
    together = [(a["group"], a["fold"]) == (b["group"], b["fold"]) for a, b in pairs]
    assert np.mean(together) >= 0.9 and len({x["group"] for x in rows.values()}) >= PHOTOS


def test_evaluate_on_the_training_folder_gives_the_figure_of_the_fit(fitted):
    model, folder = fitted
    figures = keras_cooc.evaluate(model.folder, folder).figures()
    assert figures["top1"] == model.record.figures["top1"]
    assert (figures["learned"], figures["left_out"]) == (2 * PHOTOS, 0)


@pytest.mark.parametrize("split", ["", "test"])
def test_retagged_and_resized_photos_are_known_again(split, fitted, pictures, tmp_path):
    write(tmp_path / split, pictures[:24], comment="retagged")
    write(tmp_path / split, [x.resize((120, 90)) for x in pictures[24:]], " small")
    result = keras_cooc.evaluate(fitted[0].folder, tmp_path)
    assert result.learned == PHOTOS and result.top1 < 0.5 and "learned 48" in result.notes[-1]


def test_folds_stay_when_a_photo_goes_and_a_lone_one_is_left_out(fitted, tiny_options, tmp_path):
    model, folder = fitted
    folder = shutil.copytree(folder, tmp_path / "photos")
    (folder / "=lone").mkdir()
    (folder / "a/0.jpg").rename(folder / "=lone/0.jpg")
    (folder / "a/0 copy.jpg").unlink()
    again = keras_cooc.fit(folder, out=tmp_path / "model", **tiny_options)
    before, after = (
        {path.split("/photos/")[-1]: row["fold"] for path, row in table(each.folder).items()}
        for each in (model, again)
    )
    assert after.items() < before.items() and len(after) == 2 * PHOTOS - 2
    assert again.record.figures["left_out"] == 1 and "=lone" in again.classes
