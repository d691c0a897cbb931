"""Models that each released format wrote, by `write_models.py`, with the answers that it gave."""

import json
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import keras_cooc
from keras_cooc.model.record import FORMAT_VERSION
from tests.formats.write_models import write_folder

FOLDERS = sorted(record.parent for record in Path(__file__).parent.glob("*/*/record.json"))


class Released:
    def __init__(self, folder):
        self.folder, self.model = folder, keras_cooc.load(folder)
        self.answers = np.load(folder.parent / "answers.npz")
        self.questions = list(self.answers["photos"][:, -1])

    def answer(self, name):
        return self.answers[f"{self.folder.name}/{name}"]

    def assert_gives(self, model, output, answer):
        actual = [each[output] for each in model.run(self.questions, [output])]
        np.testing.assert_allclose(actual, self.answer(answer), atol=1e-3)


@pytest.fixture(scope="module", params=FOLDERS, ids=lambda x: f"{x.parent.name}-{x.name}")
def released(request):
    return Released(request.param)


def test_every_earlier_format_has_models():
    assert {int(folder.parent.name) for folder in FOLDERS} >= {1, *range(1, FORMAT_VERSION)}


def test_it_answers_alike_and_again_after_saving(released, tmp_path):
    again = keras_cooc.load(released.model.save(tmp_path / "again"))
    assert again.record == released.model.record
    for model in (released.model, again):
        for output in ("probabilities", "doubtful", "embedding"):
            released.assert_gives(model, output, output)


def test_its_record_is_whole(released):
    saved, record = json.loads((released.folder / "record.json").read_text()), released.model.record
    assert (released.model.classes, record.figures) == (saved["classes"], saved["figures"])
    settings = json.loads(json.dumps(keras_cooc.settings.flatten(record.settings)))
    assert settings.items() >= saved["settings"].items()


def test_it_enrols_alike(released, tmp_path):
    new = write_folder(tmp_path, ["turnstone"], 255 - released.answers["photos"][:1])
    released.assert_gives(keras_cooc.enroll(released.model, new), "probabilities", "enrolled")


def test_it_explains_alike(released, tmp_path):
    if released.model.record.settings.method != "cooc":
        with pytest.raises(keras_cooc.CoocError, match="has none"):
            keras_cooc.explain(released.model, released.questions)
        return
    explanations = keras_cooc.explain(released.model, released.questions, tmp_path)
    pairs = [each.pairs[0] for each in explanations]
    actual = [[pair.tap, *pair.maps, pair.influence, *pair.region] for pair in pairs]
    np.testing.assert_allclose(actual, released.answer("pairs"), atol=0.01)
    assert all(each.picture.exists() for each in explanations)


def test_it_exports_alike(released, tmp_path):
    served = tf.saved_model.load(keras_cooc.export(released.model, tmp_path).folder)
    answers = served.signatures["predict_pixels"](pixels=np.stack(released.questions))
    expected = np.sort(released.answer("probabilities"))[:, ::-1]
    np.testing.assert_allclose(answers["probabilities"], expected, atol=1e-3)


def test_it_loads_whatever_todays_checks_allow(released, monkeypatch):
    monkeypatch.setattr(keras_cooc.settings.resolution, "_check", None)
    assert keras_cooc.load(released.folder).record == released.model.record
