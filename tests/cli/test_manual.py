"""The commands that the manual shows."""

import re
import shlex
import shutil
from pathlib import Path

import keras_cooc
from keras_cooc.errors import DataError
from keras_cooc.settings import resolve

ROOT = Path(__file__).parents[2]


def commands(page):
    lines = re.findall(r"^ *keras-cooc (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return [shlex.split(line, comments=True) for line in lines if "[" not in line]


def test_the_readmes_commands_run(run, tiny_photos):
    shutil.copytree(tiny_photos / "train", "photos")
    shutil.copytree(tiny_photos / "test" / "capped-barred", "new")
    Path("more-species/stranger").mkdir(parents=True)
    shutil.copy(min(tiny_photos.glob("test/masked-spotted/*")), "more-species/stranger")
    for words in commands(ROOT / "README.md"):
        run(*words)
    assert len(list(Path("pictures").glob("*.jpg"))) == 3
    assert "stranger" in keras_cooc.load("saved_models/more").classes
    assert Path("saved_models/classifier/1/saved_model.pb").exists()


def test_each_fit_in_the_manual_has_possible_settings(refused, monkeypatch):
    def fit(data, preset, data_dir, label_column, class_depth, out, **options):
        resolve(preset, **options)
        raise DataError("Far enough.")

    monkeypatch.setattr(keras_cooc, "fit", fit)
    fits = [words for page in ROOT.glob("docs/*.md") for words in commands(page) if "fit" in words]
    assert {refused(*words) for words in fits} == {"Error: Far enough."}
