"""Every public function and class says what it takes and gives, with an example that runs."""

import doctest
import inspect
import shutil
import sys
from contextlib import chdir
from pathlib import Path

import numpy as np
import pytest

import keras_cooc
from keras_cooc import Classifier, cache, data, gmm, pixels
from keras_cooc.layers.correlation import best_offsets, max_correlation

EXPORTED = [getattr(room, name) for room in (keras_cooc, data, gmm) for name in room.__all__]
PUBLIC = [
    *(each for each in EXPORTED if not inspect.ismodule(each)),
    *(getattr(Classifier, name) for name in ("predict", "stream", "embed", "run", "save", "load")),
    *(cache.clear, cache.entries, pixels.load, pixels.resize, best_offsets, max_correlation),
]
each_public = pytest.mark.parametrize("thing", PUBLIC, ids=lambda thing: thing.__qualname__)


@pytest.fixture(scope="module")
def desk(tmp_path_factory, tiny_photos, tiny_model):
    """A folder with the files that the examples name."""
    folder = tmp_path_factory.mktemp("desk")
    shutil.copytree(tiny_photos, folder / "birds")
    shutil.copytree(tiny_model, folder / "saved_models/birds")
    shutil.copytree(tiny_photos / "test/masked-spotted", folder / "more-birds/stranger")
    shutil.copy(min(tiny_photos.glob("train/capped-barred/*")), folder / "photo.jpg")
    cub = {"images": "a/1.jpg", "bounding_boxes": "10 20 30 40", "train_test_split": "1"}
    cub |= {"classes": "a", "image_class_labels": "1"}
    (folder / "CUB_200_2011").mkdir()
    for name, row in cub.items():
        Path(folder, "CUB_200_2011", f"{name}.txt").write_text(f"1 {row}\n")
    return folder, keras_cooc.load(tiny_model)


@each_public
def test_its_example_runs(thing, desk):
    folder, model = desk
    names = {**vars(sys.modules[thing.__module__]), "keras_cooc": keras_cooc, "np": np}
    text = inspect.getdoc(thing)
    test = doctest.DocTestParser().get_doctest(text, {**names, "model": model}, "it", None, None)
    with chdir(folder):
        result = doctest.DocTestRunner().run(test)
    assert result.attempted and not result.failed


@each_public
def test_it_explains_its_arguments_and_its_result(thing):
    text = inspect.getdoc(thing)
    if inspect.isclass(thing) and issubclass(thing, Exception):
        return
    arguments = inspect.signature(thing).parameters.keys() - {"self", "kwargs"}
    assert [name for name in arguments if f"{name}:" not in text] == []
    assert inspect.isclass(thing) or "Returns:" in text or "Yields:" in text
