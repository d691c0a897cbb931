import hashlib
import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageEnhance

from keras_cooc.data import Example, Listing, hold_out, load, survey
from keras_cooc.errors import DataError


@pytest.fixture
def save(tmp_path):
    def write(picture, name, **options):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        picture.save(tmp_path / name, **options)
        return tmp_path / name

    return write


def burst_frame(picture, rng):
    """The same view from a shaking hand, exposed a little differently."""
    x, y, right, bottom = rng.uniform(0, 0.05, 4) * np.tile(picture.size, 2)
    frame = picture.crop((x, y, picture.width - right, picture.height - bottom))
    return ImageEnhance.Brightness(frame).enhance(rng.uniform(0.85, 1.15))


def names(found):
    return [[example.path.name for example in members] for members in found.duplicates]


def test_unreadable_photos_are_named_and_the_rest_get_digests(tmp_path, save, scene):
    good, bad = save(scene(0), "a/good.jpg"), save(scene(1), "a/bad.jpg")
    bad.write_bytes(bad.read_bytes()[:1500])
    found = survey(load(tmp_path))
    digest = hashlib.sha256(good.read_bytes()).hexdigest()
    assert found.listing.examples == (Example(good, "a", digest=digest),)
    [(path, reason)] = found.unreadable
    assert path == bad
    assert "truncated" in reason
    good.write_bytes(b"")
    with pytest.raises(DataError, match="No photo"):
        survey(load(tmp_path))


def test_copies_across_splits_and_labels_are_reported(tmp_path, save, scene):
    for seed in range(3):
        save(scene(seed), f"train/a/{seed}.png")
    save(scene(0).resize((110, 83)), "test/a/smaller.jpg", quality=60)
    save(scene(1), "train/b/mislabelled.webp")
    found = survey(load(tmp_path))
    assert names(found) == [["smaller.jpg", "0.png"], ["1.png", "mislabelled.webp"]]
    _, splits, labels = found.notes
    assert "smaller.jpg (test)" in splits
    assert "mislabelled.webp (b)" in labels


def test_duplicates_join_the_groups_that_were_given(save, scene):
    paths = [save(scene(seed), f"{i}.png") for i, seed in enumerate([0, 1, 1, 2, 3])]
    given = ["north", "north", "south", "south", None]
    listed = tuple(Example(path, "a", group=g) for path, g in zip(paths, given, strict=True))
    groups = [e.group for e in survey(Listing("x", listed)).listing.examples]
    assert groups == ["north"] * 4 + [None]


def test_two_boxes_on_one_photo_differ_but_stay_together(save, scene):
    left = Example(save(scene(0), "meal.jpg"), "rice", box=(0, 0, 80, 120))
    found = survey(Listing("x", (left, replace(left, label="soup", box=(80, 0, 160, 120)))))
    rice, soup = found.listing.examples
    assert rice.digest != soup.digest
    assert rice.group == soup.group is not None
    assert not found.notes


def test_long_bursts_stay_on_one_side_of_a_split(tmp_path, save, scene):
    rng = np.random.default_rng(0)
    for burst in range(12):
        for _ in range(25):
            name = f"{burst % 2}/{rng.integers(10**9)}-{burst}.jpg"
            save(burst_frame(scene(burst), rng), name)
    found = survey(load(tmp_path))
    assert [len(members) for members in found.duplicates] == [25] * 12
    sides = hold_out(found.listing.examples, 0.3)
    kept, held = ({e.path.stem.split("-")[1] for e in side} for side in sides)
    assert (len(kept), len(held)) == (8, 4)


def test_specks_in_a_plain_sky_and_blank_frames_are_not_duplicates(tmp_path, save):
    rng = np.random.default_rng(0)
    for i in range(80):
        sky = Image.fromarray(rng.normal((120, 170, 230), 2, (120, 160, 3)).astype(np.uint8))
        if i % 8:
            outline = rng.uniform(-12, 12, (5, 2)) + rng.uniform(-15, 15, 2) + (80, 60)
            ImageDraw.Draw(sky).polygon(outline.ravel().tolist(), "black")
        save(sky, f"swift/{i}.jpg")
    assert names(survey(load(tmp_path))) == []


def test_a_fixed_camera_does_not_make_each_class_one_group(tmp_path, save, scene):
    for i in range(20):
        view = scene(0)
        view.paste(scene(i + 1, (24, 24)), (20 + 5 * i, 50))
        save(view, f"{i % 2}/{i}.jpg")
    shutil.copy(tmp_path / "0/0.jpg", tmp_path / "0/again.jpg")
    found = survey(load(tmp_path))
    assert names(found) == [["0.jpg", "again.jpg"]]
    assert "fixed camera" in found.notes[-1]


def test_real_photos_are_distinct_but_their_bursts_are_found(shared, save):
    birds = load("cub", shared / "data/cub30").examples
    rng = np.random.default_rng(0)
    originals = birds[::17]
    frames = [
        replace(e, path=save(burst_frame(Image.open(e.path), rng), f"frame-{e.path.name}"))
        for e in originals
    ]
    sets = names(survey(Listing("x", (*birds, *frames))))
    caught = [found for found in sets if f"frame-{found[0]}" in found]
    assert len(caught) >= 0.95 * len(frames)
    assert len(sets) - len(caught) <= 5  # CUB does hold a few pictures twice.
    assert max(map(len, sets)) <= 3


def test_several_fixed_cameras_do_not_make_groups_either(tmp_path, save, scene):
    for i in range(60):
        view = scene(i % 3)
        view.paste(scene(i + 3, (24, 24)), (10 + 2 * i, 50))
        save(view, f"{i % 2}/{i}.jpg")
    assert names(survey(load(tmp_path))) == []
