import os

import numpy as np
import pytest

import keras_cooc
from keras_cooc.data import read_photo
from keras_cooc.errors import CoocError, ModelError, SettingsError


def files_in(folder):
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}


def test_each_photo_gets_a_picture_and_each_class_a_sheet(colour_model, blobs, tmp_path):
    for folder, colour in (("a", "lime"), ("b", "blue"), ("c", "lime")):
        (tmp_path / "in" / folder).mkdir(parents=True)
        blobs(red=(100, 100), **{colour: (300, 200)}).save(tmp_path / "in" / folder / "x.png")
    (tmp_path / "in" / "b" / "y.jpg").write_text("not a photo")
    out = tmp_path / "new" / "out"

    explanations = keras_cooc.explain(colour_model(), tmp_path / "in", out)
    assert [each.label for each in explanations] == ["rg", "rb", None, "rg"]
    broken = explanations.pop(2)
    assert "y.jpg" in broken.error and not broken.pairs and not broken.picture
    names = ["x-explained.jpg", "x-explained-2.jpg", "x-explained-3.jpg"]
    assert [each.picture for each in explanations] == [out / name for name in names]
    assert files_in(out) == {*names, "classes/rg-sheet.jpg", "classes/rb-sheet.jpg"}
    two, one = (read_photo(out / "classes" / f"{name}-sheet.jpg") for name in ("rg", "rb"))
    assert two.shape[1] > one.shape[1]


def test_no_file_is_replaced_and_no_link_followed(colour_model, blobs, tmp_path):
    blobs(red=(100, 100), lime=(300, 200)).save(tmp_path / "x.jpg")
    (tmp_path / "x-explained.jpg").write_text("mine")
    (tmp_path / "x-explained-2.jpg").symlink_to(tmp_path / "elsewhere")
    (explanation,) = keras_cooc.explain(colour_model(), tmp_path / "x.jpg", tmp_path)
    assert explanation.picture == tmp_path / "x-explained-3.jpg"
    assert (tmp_path / "x-explained.jpg").read_text() == "mine"
    assert not (tmp_path / "elsewhere").exists()


def test_odd_names_stay_text_inside_the_folder(colour_model, blobs, tmp_path):
    sheets = {
        "../x": "x",
        "/x": "x-sheet-2",
        "<script>": "script",
        "=1+1": "1-1",
        "..": "class",
        "ハシブトガラス": "ハシブトガラス",
        "two\nlines": "two-lines",
        "𠮷" * 300: "𠮷" * 50,
    }
    model, photo = colour_model(list(sheets)), tmp_path / os.fsdecode(b"<caf\xe9>.png")
    blobs(red=(100, 100), lime=(300, 200)).save(photo)
    for label in sheets:
        assert keras_cooc.explain(model, photo, tmp_path / "out", label)[0].label == label
    assert set(tmp_path.iterdir()) == {photo, tmp_path / "out"}
    expected = {
        f"{name}.jpg" if "sheet" in name else f"{name}-sheet.jpg" for name in sheets.values()
    }
    assert files_in(tmp_path / "out" / "classes") == expected


@pytest.mark.parametrize("shape", [(1, 1, 3), (3, 2000, 3), (2000, 3, 3)])
def test_an_empty_photo_of_any_shape_has_no_pairs(colour_model, tmp_path, shape):
    model = colour_model(window=(0.2, 0.4, 0.8, 0.9))
    (explanation,) = keras_cooc.explain(model, np.zeros(shape, np.uint8), tmp_path)
    assert (explanation.path, explanation.pairs, explanation.doubtful) == (None, [], True)
    assert explanation.picture == tmp_path / "photo-1-explained.jpg"


def test_impossible_requests_are_named(colour_model, tmp_path):
    model, photo = colour_model(["crow", "raven", "rook"]), np.zeros((9, 9), np.uint8)
    with pytest.raises(SettingsError, match=r"no class 'Raven'\. Did you mean 'raven'"):
        keras_cooc.explain(model, photo, label="Raven")
    with pytest.raises(SettingsError, match="pairs must be at least 1"):
        keras_cooc.explain(model, photo, pairs=0)
    (tmp_path / "file").touch()
    with pytest.raises(CoocError, match=r"Cannot write .*file"):
        keras_cooc.explain(model, photo, tmp_path / "file")


def test_a_model_without_blocks_is_refused(blockless_model, tmp_path):
    with pytest.raises(ModelError, match="method 'linear' has none"):
        keras_cooc.explain(blockless_model, np.zeros((9, 9), np.uint8), tmp_path / "out")
    assert not (tmp_path / "out").exists()
