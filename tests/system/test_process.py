"""The library leaves its caller's process as it found it, and does not depend on it."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import keras
import numpy as np
import pytest

import keras_cooc
from keras_cooc.system.process import Override

VISIT = """
import random, sys, warnings
import numpy as np
from PIL import Image

Image.init()

def state():
    return {
        "random": random.getstate(),
        "numpy": repr(np.random.get_state()[1].tolist()) + repr(np.random.get_state()[2:]),
        "pillow": (Image.MAX_IMAGE_PIXELS, sorted(Image.OPEN), sorted(Image.EXTENSION)),
        "warnings": list(warnings.filters),
    }

def keras_state():
    from tensorflow.python.eager import context
    config = keras.config
    return (config.dtype_policy().name, config.floatx(), config.image_data_format(),
            context.global_seed())

def check(step):
    changed = [name for name, value in state().items() if value != before[name]]
    assert not changed, f"{step} changed {changed}"

before = state()
import keras_cooc
check("import")

import keras
keras.config.set_dtype_policy("mixed_float16")
keras.config.set_image_data_format("channels_first")
settings, photos = keras_state(), sys.argv[1]
small = {"backbone": "resnet18", "image_size": 64, "filters": 4}
keras_cooc.fit(photos, out="model", **small)
keras_cooc.fit(photos, start="he", epochs=1, tune_epochs=1, **small)
keras_cooc.fit(photos, "isv", ldcnn=True, components=2, rank=2, descriptor_size=4, **small)
check("fit")
keras_cooc.evaluate("model", photos)
keras_cooc.explain("model", photos + "/test/capped-barred", "pictures")
keras_cooc.enroll("model", photos + "/test")
keras_cooc.export("model", "served")
check("another call")
assert keras_state() == settings
"""

SETTINGS = {
    "dtype_policy": "mixed_float16",
    "image_data_format": "channels_first",
    "floatx": "float16",
}


@contextmanager
def keras_setting(name):
    before, change = getattr(keras.config, name)(), getattr(keras.config, f"set_{name}")
    keras.config.dtype_policy()  # or else Keras would derive it from the new floatx, for good
    change(SETTINGS[name])
    try:
        yield
    finally:
        change(before)


def test_neither_import_nor_any_call_changes_the_process(tiny_photos, tmp_path):
    subprocess.run([sys.executable, "-c", VISIT, tiny_photos], cwd=tmp_path, check=True)


@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize("backbone", ["resnet18", "dinov2-small"])
def test_fit_gives_the_same_model_under_any_global_setting(
    setting, backbone, tiny_photos, tmp_path, monkeypatch, plain_fits
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with keras_setting(setting):
        model = keras_cooc.fit(tiny_photos, backbone=backbone, image_size=56, filters=4)
        answers = model.predict(tiny_photos / "test")
    plain = plain_fits[backbone]
    for ours, theirs in zip(model.model.weights, plain.model.weights, strict=True):
        np.testing.assert_array_equal(ours.numpy(), theirs.numpy(), strict=True)
    expected = [each.probabilities for each in plain.predict(tiny_photos / "test")]
    np.testing.assert_allclose([each.probabilities for each in answers], expected, atol=1e-6)


@pytest.fixture(scope="module")
def plain_fits(tiny_photos, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        return {
            name: keras_cooc.fit(tiny_photos, backbone=name, image_size=56, filters=4)
            for name in ("resnet18", "dinov2-small")
        }


@pytest.mark.parametrize("setting", SETTINGS)
def test_a_model_of_format_1_answers_alike_under_any_global_setting(setting):
    folder = Path(__file__).parents[1] / "formats" / "1"
    saved = np.load(folder / "answers.npz")
    with keras_setting(setting):
        embeddings = keras_cooc.load(folder / "default").embed(saved["photos"][:, -1])
    np.testing.assert_allclose(embeddings, saved["default/embedding"], atol=1e-3)


def test_an_override_lasts_until_its_last_thread_leaves_and_yields_to_the_caller():
    setting = {"value": 1}
    override = Override(lambda: setting["value"], lambda x: setting.update(value=x), lambda _: 2)
    with ThreadPoolExecutor(1) as other:
        with override:
            other.submit(override.__enter__).result()
        assert setting["value"] == 2
        other.submit(override.__exit__).result()
    assert setting["value"] == 1
    with override:
        setting["value"] = 3
    assert setting["value"] == 3
