import errno
import json
import os
import re
import shlex
import shutil
import signal
import time
from pathlib import Path

import keras
import numpy as np
import pytest

import keras_cooc
from keras_cooc import training
from keras_cooc.data import load
from keras_cooc.data.partition import for_fit
from keras_cooc.reports import page
from keras_cooc_cli import summary


@pytest.fixture
def asked(monkeypatch):
    """Stop `fit` at the library's door, and keep the arguments that it came with."""
    arguments = {}

    def fit(data, **options):
        arguments.update(options, data=data)
        raise keras_cooc.CoocError("Far enough.")

    monkeypatch.setattr(keras_cooc, "fit", fit)
    return arguments


@pytest.fixture
def fitted(monkeypatch, tiny_model):
    """Make `fit` go straight to saving the tiny model, after calling `fitted.meanwhile`."""
    model = keras_cooc.load(tiny_model)
    model.meanwhile = lambda: None

    def fit(*_):
        model.meanwhile()
        return training.Fit(model, None, Path("no checkpoints"))

    monkeypatch.setattr(training, "fit", fit)
    monkeypatch.setattr(page, "write", lambda *_: None)
    return model


def record(folder):
    return json.loads(Path(folder, "record.json").read_text())


def test_fit_evaluate_and_predict_agree_in_new_processes(run, spawn, tiny_photos, tiny_flags):
    shutil.copytree(tiny_photos, "my birds")
    Path("my birds/train/capped-barred/bad.jpg").write_text("<html>")
    # A photo under the wrong label, so that agreeing is more than being always right.
    min(Path("my birds/test/capped-barred").iterdir()).rename("my birds/test/masked-spotted/x.jpg")
    result = run("fit", "my birds", *tiny_flags, "--out", "it's here")
    figures = record("it's here")["figures"]
    low, high = figures["top1_interval"]
    assert 0 < figures["top1"] < 1
    assert result.stdout.splitlines()[:-1] == [
        f"Top-1           {figures['top1']:.1%} on 9 held-out photos "
        f"(95% interval {low:.1%} to {high:.1%})",
        f"Mean per class  {figures['mean_per_class']:.1%}",
        f"Linear head     {figures['linear_top1']:.1%} on the same backbone",
        f"Not sure        {summary.doubt(figures)[0][1]}",
        "Unreadable      1 photo, skipped",
        "Model           it's here",
        "Report          it's here/report.html",
    ]
    assert "bad.jpg" in result.stderr

    *suggested, _ = shlex.split(result.stdout.splitlines()[-1].partition("keras-cooc")[2])
    predicting = spawn(*suggested, "my birds/test", "--format", "json")
    evaluating = spawn("evaluate", "it's here", "my birds", "--json")
    (rows, noise), (scores, more_noise) = predicting.communicate(), evaluating.communicate()
    right = [row["labels"][0] == Path(row["path"]).parent.name for row in json.loads(rows)]
    assert np.mean(right) == json.loads(scores)["top1"] == figures["top1"]
    assert [line for line in (noise + more_noise).splitlines() if "the photos: " not in line] == []


def test_a_killed_fit_resumes_to_the_same_model(
    run, spawn, tiny_photos, tiny_flags, tmp_path, monkeypatch
):
    monkeypatch.setattr(page, "write", lambda *_: None)  # slow, and beside the point
    words = ["fit", tiny_photos, *tiny_flags, "--epochs", 3]
    run(*words)
    earlier = {file: file.read_bytes() for file in Path("saved_models/birds").iterdir()}

    process = spawn(*words, XDG_CACHE_HOME=str(tmp_path))
    while not any(tmp_path.glob("keras-cooc/checkpoints/*/*.safetensors")):
        assert process.poll() is None, process.communicate()
        time.sleep(0.01)
    process.kill()
    assert process.wait() == -signal.SIGKILL

    checkpoints, once_saved = tmp_path / "keras-cooc/checkpoints", []
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(page, "write", lambda *_: once_saved.extend(checkpoints.iterdir()))
    assert "Resuming" in run(*words).stderr
    assert once_saved, "a kill while saving would have lost the training"
    assert not any(checkpoints.iterdir())
    assert record("saved_models/birds-2") == record("saved_models/birds")
    assert {file: file.read_bytes() for file in earlier} == earlier


def test_every_way_of_saving_is_read_in_fit_as_in_predict(run, shared, tiny_flags):
    saved = shared / "data/as-saved"
    for kind in ("colour", "grey"):
        shutil.copytree(saved / kind, f"photos/train/{kind}")
        shutil.copytree(saved / kind, f"photos/test/{kind}")
    shutil.copytree(saved / "broken", "photos/train/grey/broken")
    result = run("fit", "photos", *tiny_flags, "--out", "model")
    figures = record("model")["figures"]
    assert (figures["top1"], figures["unreadable"]) == (1, 3)
    assert all(file.name in result.stderr for file in (saved / "broken").iterdir())
    assert figures["images"] == len(for_fit(load("photos")).test) > 2

    rows = json.loads(run("predict", "model", saved, "--format", "json", status=1).stdout)
    assert len(rows) == 24 + 4 + 3
    for row in rows:
        assert (row["labels"] or ["broken"])[0] == Path(row["path"]).parent.name


def test_only_typed_options_reach_the_library(refused, asked):
    refused("fit", "demo", "--preset=best", "--max-offset=all", "--no-relu", "--rank=4, 8")
    assert asked == {
        "data": "demo",
        "label_column": (),
        "class_depth": None,
        "preset": "best",
        "data_dir": None,
        "out": Path("saved_models/demo"),
        "max_offset": None,
        "relu": False,
        "rank": (4, 8),
    }


@pytest.mark.parametrize(
    ("option", "complaint"),
    [
        ("--filters=1", "--filters must be from 2 to 512"),
        ("--max-offset=-1", "--max-offset must be at least 0"),
        ("--max-offset=most", "--max-offset"),
        ("--learning-rate=nan", "--learning-rate must be"),
        ("--components=4,,8", "--components"),
        ("--method=svm", "'cooc', 'gmm'"),
        ("--fc6", "--fc6 is a layer of vgg16"),
        ("--data-dir=missing", "does not exist"),
    ],
)
def test_an_impossible_option_is_refused_before_any_work(refused, asked, option, complaint):
    assert complaint in refused("fit", "demo", option, status=2)
    assert not asked


@pytest.mark.parametrize(
    ("data", "name"),
    [("tfds:beans", "tfds-beans"), ("a/鳥 2/", "鳥-2"), ("labels.csv", "labels"), ("/", "model")],
)
def test_the_model_is_named_after_the_data_and_takes_no_used_name(refused, asked, data, name):
    Path("labels.csv").touch()
    Path("saved_models", name, "thesis").mkdir(parents=True)
    Path("saved_models", f"{name}-2").symlink_to("nowhere")
    refused("fit", data)
    assert asked["out"] == Path("saved_models", f"{name}-3")


@pytest.mark.parametrize("out", ["thesis", "thesis/draft.txt", "thesis/draft.txt/model"])
def test_an_occupied_out_is_refused_before_the_data_is_read(refused, out):
    Path("thesis").mkdir()
    Path("thesis/draft.txt").write_text("years of work")
    assert out in refused("fit", "no-such-data", "--out", out)
    assert Path("thesis/draft.txt").read_text() == "years of work"


def test_a_name_taken_during_the_fit_loses_nothing(run, fitted, tiny_photos):
    fitted.meanwhile = lambda: Path("saved_models/birds/other run").mkdir(parents=True)
    result = run("fit", tiny_photos)
    assert [each.name for each in Path("saved_models/birds").iterdir()] == ["other run"]
    assert record("saved_models/birds-2")["classes"] == fitted.classes
    assert "predict saved_models/birds-2 " in result.stdout
    assert "saved_models/birds was taken" in result.stderr


def test_a_full_disk_leaves_no_model_and_no_draft(refused, fitted, tiny_photos, monkeypatch):
    def save(self, file):
        Path(file).write_text("half")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(keras.Model, "save", save)
    assert "saved_models/birds: No space left" in refused("fit", tiny_photos)
    assert list(Path("saved_models").iterdir()) == []


def test_without_held_out_photos_no_accuracy_is_claimed(run, fitted, tiny_photos):
    fitted.record.figures.clear()
    output = run("fit", tiny_photos).stdout
    assert "not measured" in output
    assert "%" not in output


def test_a_worker_that_saved_nothing_names_no_folder(run, fitted, monkeypatch):
    fitted.folder = None
    monkeypatch.setattr(keras_cooc, "fit", lambda *_, **__: fitted)
    result = run("fit", "demo")
    assert "chief" in result.stderr
    assert "saved_models" not in result.output


def test_a_killed_runs_draft_is_named_and_kept(run, asked):
    Path("saved_models/.partial-abc").mkdir(parents=True)
    assert "saved_models/.partial-abc is half-written" in run("fit", "demo", status=1).stderr
    assert Path("saved_models/.partial-abc").exists()


def test_no_photos_and_one_class_are_refused(refused, tiny_photos):
    Path("photos").mkdir()
    assert re.search("no .*photos", refused("fit", "photos"))
    shutil.copytree(tiny_photos / "train/capped-barred", "photos/only")
    assert "one class" in refused("fit", "photos")
    assert not Path("saved_models").exists()


def test_the_summary_says_how_many_photos_pass():
    [(_, text)] = summary.doubt({"doubtful": 0.25, "unflagged_top1": 0.96})
    assert text == "25.0% of the photos; the other 75.0% pass, and 96.0% of those are right"
