import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import keras
import numpy as np
import pytest

import keras_cooc
from keras_cooc import pixels
from keras_cooc.data import read_photo
from keras_cooc.errors import ModelError, PhotoError
from keras_cooc.model.folder import MODEL_FILE, RECORD_FILE, STATISTICS_FILE
from keras_cooc.model.record import FORMAT_VERSION


@pytest.fixture(scope="module")
def model(tiny_model):
    return keras_cooc.load(tiny_model)


@pytest.fixture
def copy(tiny_model, tmp_path):
    return shutil.copytree(tiny_model, tmp_path / "copy")


def test_paths_arrays_one_and_many_get_the_answers_of_the_keras_model(model, tiny_photos):
    photos = pixels.gather(tiny_photos / "test")
    squares = np.stack([pixels.load(photo, model.side) for photo in photos])
    outputs = model.model(squares)
    many = model.predict(tiny_photos / "test")
    for answer, expected in zip(many, outputs["probabilities"].numpy(), strict=True):
        assert answer.labels == [model.classes[at] for at in np.argsort(-expected)]
        np.testing.assert_allclose(answer.probabilities, np.sort(expected)[::-1], atol=1e-4)
    (one,) = model.predict(read_photo(photos[0]), top=2)
    assert (one.path, one.labels) == (None, many[0].labels[:2])
    np.testing.assert_allclose(model.embed(photos), outputs["embedding"], atol=1e-4)


def test_an_unreadable_photo_keeps_its_place(model, tiny_photos, tmp_path):
    first, *_, last = pixels.gather(tiny_photos / "test")
    answers = model.predict([first, tmp_path / "absent.jpg", last])
    assert "absent.jpg" in answers[1].error and not answers[1].labels
    assert [answers[0].labels, answers[2].labels] == [
        a.labels for a in model.predict([first, last])
    ]
    with pytest.raises(PhotoError, match=r"absent\.jpg"):
        model.embed([first, tmp_path / "absent.jpg"])


def test_keras_alone_loads_the_default_model_in_a_new_process(dinov2_model, tmp_path):
    model = keras_cooc.load(dinov2_model)
    square = np.random.default_rng(0).uniform(0, 255, (1, model.side, model.side, 3)).astype("f")
    np.save(tmp_path / "in.npy", square)
    script = """
import sys, keras, numpy as np, keras_cooc
assert "tensorflow_datasets" not in sys.modules
np.save("out.npy", keras.saving.load_model(sys.argv[1])(np.load("in.npy"))["scores"])
"""
    subprocess.run(
        [sys.executable, "-c", script, dinov2_model / MODEL_FILE], cwd=tmp_path, check=True
    )
    expected = model.model(square)["scores"]
    np.testing.assert_allclose(np.load(tmp_path / "out.npy"), expected, atol=1e-5)


def test_saving_a_loaded_model_keeps_all_of_it(model, tmp_path):
    again = keras_cooc.load(model.save(tmp_path / "again"))
    assert (again.classes, again.record, again.learned) == (
        model.classes,
        model.record,
        model.learned,
    )
    for name, array in model.readout.statistics.items():
        np.testing.assert_array_equal(again.readout.statistics[name], array)
    for ours, theirs in zip(again.model.weights, model.model.weights, strict=True):
        np.testing.assert_array_equal(ours.numpy(), theirs.numpy())


def test_saving_never_replaces_anything(model, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    for target in (tmp_path, tmp_path / "notes.txt", tmp_path / "notes.txt" / "below"):
        with pytest.raises(ModelError):
            model.save(target)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


@pytest.mark.parametrize("name", [MODEL_FILE, RECORD_FILE, STATISTICS_FILE])
def test_a_cut_off_file_is_named(copy, name):
    (copy / name).write_bytes((copy / name).read_bytes()[:50])
    with pytest.raises(ModelError, match=name):
        keras_cooc.load(copy)


def test_damaged_weights_are_noticed(copy):
    with (copy / MODEL_FILE).open("r+b") as file:
        file.seek(-(2**22), 2)
        file.write(b"damage")
    with pytest.raises(ModelError, match="damaged"):
        keras_cooc.load(copy)


def test_a_newer_format_says_to_upgrade(copy):
    (copy / RECORD_FILE).write_text(json.dumps({"format_version": FORMAT_VERSION + 1}))
    with pytest.raises(ModelError, match="Upgrade"):
        keras_cooc.load(copy)


def test_a_model_that_holds_code_is_refused(copy):
    square = keras.Input((1,))
    keras.Model(square, keras.layers.Lambda(lambda x: x)(square)).save(copy / MODEL_FILE)
    assert zipfile.is_zipfile(copy / MODEL_FILE)
    with pytest.raises(ModelError, match="Lambda"):
        keras_cooc.load(copy)


def test_the_working_directory_is_never_swapped_for_a_model(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ModelError, match="inside"):
        model.save(".")


def test_a_tilde_is_the_home_folder(tiny_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    keras_cooc.load(tiny_model).save("~/birds")
    assert keras_cooc.load("~/birds").folder == tmp_path / "home" / "birds"
    assert not (tmp_path / "~").exists()


@pytest.mark.parametrize("version", [1, 2])
def test_two_equal_class_names_and_another_models_statistics_are_refused(version, tmp_path):
    formats = Path(__file__).parents[1] / "formats/1"
    folder, other = (tmp_path / name for name in ("default", "resnet"))
    for each in (folder, other):
        if version == 1:
            shutil.copytree(formats / each.name, each)
        else:
            keras_cooc.load(formats / each.name).save(each)
    shutil.copy(folder / "statistics.safetensors", other)
    with pytest.raises(ModelError, match=r"statistics\.safetensors is .* damaged: it is not what"):
        keras_cooc.load(other)
    record = folder / "record.json"
    record.write_text(record.read_text().replace('"knot"', '"dunlin"'))
    with pytest.raises(ModelError, match=r"record\.json .* two classes called 'dunlin'"):
        keras_cooc.load(folder)
