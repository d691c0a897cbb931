import shutil

import numpy as np
import pytest

import keras_cooc
from keras_cooc.errors import ModelError, SettingsError


def test_the_default_learns_and_evaluate_agrees_with_fit(dinov2_model, tiny_photos):
    model = keras_cooc.load(dinov2_model)
    result = keras_cooc.evaluate(model, tiny_photos)
    assert result.top1 == model.record.figures["top1"] >= 8 / 9
    assert result.calibration_error == pytest.approx(
        model.record.figures["calibration_error"], abs=0.01
    )


def test_the_linear_figure_is_that_of_the_linear_method(
    tiny_model, tiny_photos, tiny_options, caplog
):
    caplog.set_level("DEBUG", "keras_cooc")
    linear = keras_cooc.fit(tiny_photos, "linear", **tiny_options)
    assert "Encoding the photos" in caplog.text and "Running the backbone" not in caplog.text
    assert "Of no effect on this linear fit: combine, filters." in caplog.text
    assert (
        linear.record.figures["top1"] == keras_cooc.load(tiny_model).record.figures["linear_top1"]
    )
    assert linear.embed(tiny_photos / "test").shape == (9, 512)


def test_test_photos_play_no_part_in_the_fit(tiny_model, tiny_photos, tiny_options, tmp_path):
    folder = shutil.copytree(tiny_photos, tmp_path / "birds")
    for photo in sorted(folder.glob("test/*/*"))[1:]:
        photo.unlink()
    one, other = keras_cooc.fit(folder, **tiny_options), keras_cooc.load(tiny_model)
    assert one.readout.decision.threshold == other.readout.decision.threshold
    for ours, theirs in zip(one.model.weights, other.model.weights, strict=True):
        np.testing.assert_array_equal(ours.numpy(), theirs.numpy())


@pytest.mark.parametrize("head", ["cosine", "svm"])
def test_a_class_of_one_photo_is_learned_and_another_can_be_enrolled(
    head, tiny_photos, tiny_options, tmp_path
):
    folder = shutil.copytree(tiny_photos / "train", tmp_path / "birds")
    first, _, last = sorted(folder.iterdir())
    only, *others = sorted(first.iterdir())
    for photo in others:
        photo.unlink()
    (tmp_path / "new").mkdir()
    new = last.rename(tmp_path / "new" / last.name)

    model = keras_cooc.fit(folder, head=head, augment=True, **tiny_options)
    assert model.predict(only)[0].labels[0] == first.name
    larger = keras_cooc.load(keras_cooc.enroll(model, new.parent).save(tmp_path / "larger"))
    assert (model.classes, larger.classes[-1]) == (larger.classes[:-1], new.name)
    assert [answer.labels[0] for answer in larger.predict(new)].count(new.name) >= 5


def test_mistakes_are_refused_before_the_photos_are_looked_for(tiny_model):
    with pytest.raises(SettingsError, match="taps"):
        keras_cooc.fit("no such folder", taps=0)
    with pytest.raises(ModelError, match="already exists"):
        keras_cooc.fit("no such folder", out=tiny_model)
