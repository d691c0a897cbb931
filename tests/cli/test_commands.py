"""The commands that add little to the library's call."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import keras_cooc


@pytest.fixture
def mixed(photo):
    """Two good photos with a bad one between them."""
    Path("mixed").mkdir()
    for name, source in zip("ac", sorted(photo.parent.iterdir()), strict=False):
        shutil.copy(source, f"mixed/{name}.jpg")
    Path("mixed/b.jpg").touch()
    return "mixed"


def test_evaluate_lists_the_classes_and_writes_a_report(run, loaded, tiny_photos):
    shutil.copytree(tiny_photos / "test", "photos")
    min(Path("photos/capped-barred").iterdir()).rename("photos/masked-spotted/x.jpg")
    Path("photos/masked-spotted/bad.jpg").touch()
    expected = keras_cooc.evaluate(loaded, "photos")
    assert json.loads(run("evaluate", loaded, "photos", "--json").stdout) == expected.figures()

    result = run("evaluate", loaded, "photos", "--report", "page.html")
    lines = [" ".join(line.split()) for line in result.stdout.splitlines()]
    for name, (right, total) in expected.per_class.items():
        assert f"{right / total:.1%} {total} {name}" in lines
    assert f"Top-2 {expected.rank_accuracy(2):.1%}" in lines
    assert "Unreadable 1 photo, skipped" in lines
    assert "bad.jpg" in result.stderr
    assert "masked-spotted" in Path("page.html").read_text()


def test_embed_skips_and_names_an_unreadable_photo(run, loaded, mixed):
    result = run("embed", loaded, mixed, "--out", "new/vectors.npz", status=1)
    assert "mixed/b.jpg" in result.stderr
    with np.load("new/vectors.npz", allow_pickle=False) as file:
        assert file["paths"].tolist() == ["mixed/a.jpg", "mixed/c.jpg"]
        expected = keras_cooc.load(loaded).embed(file["paths"].tolist())
        np.testing.assert_allclose(file["embeddings"], expected, atol=1e-6)


def test_embed_replaces_no_photo_and_keeps_its_file_when_nothing_is_read(
    run, refused, loaded, mixed
):
    assert ".npz" in refused("embed", loaded, mixed, "--out", "mixed/a.jpg", status=2)
    run("embed", loaded, "mixed/a.jpg", "--out", "vectors.npz")
    refused("embed", loaded, "mixed/b.jpg", "--out", "vectors.npz")
    assert np.load("vectors.npz")["paths"].tolist() == ["mixed/a.jpg"]


def test_enroll_writes_a_larger_model_to_a_new_folder(run, refused, loaded):
    Path("more/newcomer").mkdir(parents=True)
    examples = keras_cooc.data.load("demo").examples
    shutil.copy(next(e.path for e in examples if e.label == "masked-barred"), "more/newcomer")
    assert "already exists" in refused("enroll", loaded, "no-such-data", "--out", loaded)
    result = run("enroll", loaded, "more", "--out", "larger")
    assert "1 new photo and 1 new class, which makes 4" in result.stdout
    assert "newcomer" in json.loads(Path("larger/record.json").read_text())["classes"]


def test_explain_names_each_picture(run, loaded, mixed):
    words = ["explain", loaded, mixed, "--out", "why", "--label", "masked-spotted", "--pairs", 1]
    result = run(*words, status=1)
    lines = [line.split(": ") for line in result.stdout.splitlines()]
    assert [about for _, about in lines] == [f"masked-spotted in mixed/{n}.jpg" for n in "ac"]
    assert all(Path(picture).is_file() for picture, _ in lines)
    assert "mixed/b.jpg" in result.stderr


def test_export_prints_the_version_and_how_to_serve_it(run, loaded):
    output = run("export", loaded, "--out", "served", "--top", 2).stdout
    assert Path("served/1/saved_model.pb").is_file()
    assert output.startswith("Exported to served/1\n")
    assert "docker run" in output
