import shutil

import numpy as np
import pytest
import tensorflow_datasets as tfds

from keras_cooc.data import load, read_photo
from keras_cooc.errors import DataError


class TinyBirds(tfds.core.GeneratorBasedBuilder):
    """Made in memory; each photo's shade is 50 times its label, plus 50."""

    VERSION = tfds.core.Version("1.0.0")

    def _info(self):
        label = tfds.features.ClassLabel(names=["../auk", "crane", "tern"])
        features = tfds.features.FeaturesDict({"photo": tfds.features.Image(), "kind": label})
        return tfds.core.DatasetInfo(
            builder=self, features=features, supervised_keys=("photo", "kind")
        )

    def _split_generators(self, dl_manager):
        splits = {"train": [0, 1, 2], "validation": [2], "test": [-1], "extra": [0]}
        return {name: self._generate_examples(labels) for name, labels in splits.items()}

    def _generate_examples(self, labels):
        for i, label in enumerate(labels):
            yield i, {"photo": np.full((6, 8, 3), 50 * label + 50, np.uint8), "kind": label}


class TinyTexts(TinyBirds):
    def _info(self):
        features = tfds.features.FeaturesDict({"text": tfds.features.Text()})
        return tfds.core.DatasetInfo(builder=self, features=features)


def test_a_set_becomes_files_once(cache, tmp_path):
    (tmp_path / "tfds").mkdir()
    listing = load("tfds:tiny_birds", tmp_path / "tfds")
    assert sorted((e.split, e.label, read_photo(e.path).mean()) for e in listing.examples) == [
        ("train", "../auk", 50),
        ("train", "crane", 100),
        ("train", "tern", 150),
        ("val", "tern", 150),
    ]
    assert "extra; test" in listing.note
    shutil.rmtree(tmp_path / "tfds")
    assert load("tfds:tiny_birds", tmp_path) == listing
    assert not (tmp_path / "tiny_birds").exists()


@pytest.mark.parametrize(
    ("name", "complaint"), [("tiny_texts", "not a set of photos"), ("no_such_set", "no set called")]
)
def test_other_sets_are_refused(cache, tmp_path, name, complaint):
    with pytest.raises(DataError, match=complaint):
        load(f"tfds:{name}", tmp_path)
