import shutil

import numpy as np
import pytest
from PIL import Image, ImageOps

import keras_cooc
from keras_cooc import data
from keras_cooc.errors import DataError


def listing(examples, label=None):
    return data.Listing("x", tuple(data.Example(e.path, label or e.label) for e in examples))


@pytest.fixture(scope="module")
def learned(tiny_photos):
    return data.load(tiny_photos).split("train")


@pytest.mark.parametrize("fixture", ["tiny_model", "dinov2_model"])
def test_a_correction_moves_the_photo_and_can_be_undone(fixture, request, learned):
    model, photo = keras_cooc.load(request.getfixturevalue(fixture)), learned[0]
    moved = keras_cooc.enroll(model, listing([photo], model.classes[1]))
    assert np.bincount(moved.memory.labels).tolist() == [5, 7, 6]
    back = keras_cooc.enroll(moved, listing([photo]))
    before, between, after = (
        next(each.run([photo.path], ["scores"]))["scores"] for each in (model, moved, back)
    )
    assert between[1] - between[0] > before[1] - before[0] + 0.05
    np.testing.assert_allclose(after, before, atol=0.01 * np.ptp(before))


def test_a_whole_class_under_a_new_name_is_renamed_and_leaves_no_rival(tiny_model, learned):
    renamed = keras_cooc.enroll(tiny_model, listing(learned[:6], "wren"))
    assert renamed.classes == ["crested-spotted", "masked-spotted", "wren"]
    assert renamed.predict(learned[0].path)[0].labels[0] == "wren"


def test_what_cannot_be_corrected_is_refused_by_name(tiny_model, tiny_options, learned, tmp_path):
    ImageOps.mirror(Image.open(learned[0].path)).save(tmp_path / "mirrored.png")
    copy = data.Example(tmp_path / "mirrored.png", "wren")
    with pytest.raises(DataError, match=r"mirrored\.png \(learned as capped-barred\)"):
        keras_cooc.enroll(tiny_model, listing([copy]))
    patches = keras_cooc.fit(listing(learned), "gmm", components=2, **tiny_options)
    with pytest.raises(DataError, match=f"cannot relabel .*{learned[0].path.name}"):
        keras_cooc.enroll(patches, listing(learned[:1], "wren"))


def test_learned_photos_are_passed_over(tiny_model, tiny_photos, tmp_path):
    with pytest.raises(DataError, match="already"):
        keras_cooc.enroll(tiny_model, tiny_photos)
    folder = shutil.copytree(tiny_photos / "train", tmp_path / "birds")
    shutil.copy(min(tiny_photos.glob("test/capped-barred/*")), folder / "capped-barred/new.png")
    assert len(keras_cooc.enroll(tiny_model, folder).memory.digests) == 19


def test_from_two_classes_the_flag_and_the_probabilities_are_like_a_new_fits(shared):
    dishes = data.load(shared / "data/food10")
    options = {"image_size": 112, "glance": 0}

    def photos(split, classes, each):
        own = ([e for e in dishes.split(split) if e.label == name][:each] for name in classes)
        return listing([example for some in own for example in some])

    classes = dishes.classes[:7]
    model = keras_cooc.fit(photos("train", classes[:2], 12), **options)
    enrolled = keras_cooc.enroll(model, photos("train", classes[2:], 12))
    scratch = keras_cooc.fit(photos("train", classes, 12), **options)
    ours, theirs = (
        keras_cooc.evaluate(x, photos("test", classes, 12)) for x in (enrolled, scratch)
    )
    assert ours.doubtful.mean() == pytest.approx(theirs.doubtful.mean(), abs=0.15)
    assert ours.probabilities.max(1).mean() == pytest.approx(ours.top1, abs=0.1)

    cars = sorted(shared.glob("data/cars25/train/*/*"))[::100]
    for each in (enrolled, scratch):
        assert {answer.reason for answer in each.predict(cars)} == {"unknown"}
