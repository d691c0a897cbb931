import csv
import json
import os
import shutil
import struct
import zlib
from dataclasses import asdict, replace
from pathlib import Path

import pytest
from PIL import Image

import keras_cooc

NAMES = ["=1+1", "[red]<script>:smile:", 'a,"b"\x1b[2J\n']
SHOWN = ["=1+1", "[red]<script>:smile:", 'a,"b"\\x1b[2J\\n']


def test_every_format_gives_the_librarys_answer(run, loaded, tiny_photos):
    words = ["predict", loaded, tiny_photos / "test", "--top", 2]
    answers = keras_cooc.load(loaded).predict(tiny_photos / "test", top=2)
    assert json.loads(run(*words, "--format=json").stdout) == list(map(asdict, answers))

    rows = csv.DictReader(run(*words, "--format=csv").stdout.splitlines())
    lines = run(*words).stdout.splitlines()[1:]
    for answer, row, best, second in zip(answers, rows, lines[::2], lines[1::2], strict=True):
        assert [row["path"], row["label_1"], row["label_2"]] == [answer.path, *answer.labels]
        assert float(row["probability_2"]) == pytest.approx(answer.probabilities[1], abs=1e-6)
        assert (row["doubtful"], row["error"]) == (json.dumps(answer.doubtful), "")
        assert row["reason"] == (answer.reason or "")
        assert best.split()[:3] == [f"{answer.probabilities[0]:.1%}", answer.labels[0], answer.path]
        assert best.endswith("(not sure)") == answer.doubtful
        assert second.split() == [f"{answer.probabilities[1]:.1%}", answer.labels[1]]


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_unreadable_and_oversized_photos_keep_their_rows(run, loaded, photo):
    Path("cut.jpg").write_bytes(photo.read_bytes()[:-500])
    Image.new("L", (1, 1)).save("huge.png")
    png = bytearray(Path("huge.png").read_bytes())
    png[16:24] = struct.pack(">II", 15_000, 15_000)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    Path("huge.png").write_bytes(png)
    words = ["predict", loaded, "cut.jpg", photo, "huge.png"]

    result = run(*words, "--format=csv", status=1)
    cut, good, huge = csv.DictReader(result.stdout.splitlines())
    assert (cut["label_3"], good["error"], huge["label_1"]) == ("", "", "")
    assert "cut.jpg" in cut["error"]
    assert "200 megapixels" in huge["error"]
    assert result.stderr == "Error: 2 of 3 photos could not be read.\n"
    assert run(*words, status=1).stdout.count("unreadable") == 2


def test_names_stay_text(run, loaded, photo, monkeypatch):
    classifier = keras_cooc.load(loaded)
    monkeypatch.setattr(classifier, "readout", replace(classifier.readout, classes=NAMES))
    name = os.fsdecode(b"@sum \xff\x07.jpg")
    shutil.copy(photo, name)

    [row] = csv.DictReader(run("predict", loaded, name, "--format=csv").stdout.splitlines())
    assert row["path"] == "'@sum \\xff\\x07.jpg"
    assert {row[f"label_{n}"] for n in (1, 2, 3)} == {"'=1+1", *SHOWN[1:]}
    table = run("predict", loaded, name).stdout
    assert all(text in table for text in [*SHOWN, "@sum \\xff\\x07.jpg"])
    [answer] = json.loads(run("predict", loaded, name, "--format=json").stdout)
    assert (answer["path"], set(answer["labels"])) == (name, set(NAMES))


@pytest.mark.parametrize("layout", ["table", "csv", "json"])
def test_rows_are_printed_as_they_come(run, loaded, photo, monkeypatch, layout):
    def stream(self, photos, top):
        yield keras_cooc.Prediction("first.jpg", ["a"], [1.0], doubtful=True)
        raise keras_cooc.CoocError("The second never came.")

    monkeypatch.setattr(keras_cooc.Classifier, "stream", stream)
    assert "first.jpg" in run("predict", loaded, photo, photo, "--format", layout, status=1).stdout


def test_missing_photos_are_noticed_before_the_model_is_read(refused):
    Path("empty").mkdir()
    assert "gone.jpg" in refused("predict", "empty", "gone.jpg", status=2)
    assert "no photos in empty" in refused("predict", "empty", "empty")


def test_a_missing_model_is_named(refused, photo):
    assert "'gone' does not exist" in refused("predict", "gone", photo, status=2)
    assert "is not a model" in refused("predict", photo.parent, photo)


@pytest.mark.parametrize("name", ["model.keras", "record.json", "statistics.safetensors"])
def test_a_damaged_model_is_named(refused, model_copy, photo, name):
    os.truncate(model_copy / name, (model_copy / name).stat().st_size // 2)
    assert f"{name} is missing or damaged" in refused("predict", model_copy, photo)


def test_a_newer_model_asks_for_an_upgrade(refused, model_copy, photo):
    (model_copy / "record.json").write_text('{"format_version": 99}')
    assert "Upgrade" in refused("predict", model_copy, photo)
