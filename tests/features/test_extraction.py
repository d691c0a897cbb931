import os
from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import pytest

import keras_cooc
from keras_cooc import data, pixels
from keras_cooc.features import engine
from keras_cooc.features.extraction import Features, Sample
from keras_cooc.features.store import BUDGET_VARIABLE
from keras_cooc.system.storage import cache_folder, folder_size

PHOTO_BYTES = 2 * 8 * 8 * 4


@pytest.fixture(autouse=True)
def _empty_cache(monkeypatch, tmp_path):
    monkeypatch.setattr(engine, "fast_policy", lambda: "float32")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))


@pytest.fixture(scope="module")
def samples(tiny_photos):
    return [Sample(example) for example in data.survey(data.load(tiny_photos)).listing.examples]


@pytest.fixture
def loaded(monkeypatch):
    """The photos that have been read for the backbone."""
    photos, load = [], pixels.load
    monkeypatch.setattr(
        pixels, "load", lambda photo, side: photos.append(photo) or load(photo, side)
    )
    return photos


def network(seed=0):
    square = keras.Input((8, 8, 3))
    dense = keras.layers.Dense(4, kernel_initializer=keras.initializers.HeNormal(seed))
    return keras.Model(square, {"map": dense(square)})


def everything(features):
    return np.concatenate([batch["map"] for batch in features.batches(["map"], 5)])


def assert_right(features, model):
    squares = np.stack([sample.load(8) for sample in features.samples])
    np.testing.assert_allclose(everything(features), model(squares)["map"], rtol=1e-3, atol=1e-3)


def test_only_new_photos_go_through_the_backbone(samples, loaded):
    Features(network(), samples[:10], "net")
    features = Features(network(), samples[:13], "net")
    everything(features)
    assert len(loaded) == 13
    assert_right(features, network())


@pytest.mark.parametrize("change", [{"backbone": network(1)}, {"details": "other"}])
def test_other_weights_or_details_are_not_served_stale_features(samples, loaded, change):
    Features(network(), samples[:3], "net")
    Features(**{"backbone": network(), "samples": samples[:3], "name": "net", **change})
    assert len(loaded) == 6


def test_a_mirror_image_has_features_of_its_own(samples):
    plain, mirrored = everything(
        Features(network(), [samples[0], Sample(samples[0].example, True)], "n")
    )
    np.testing.assert_array_equal(mirrored, plain[:, ::-1])


def test_past_the_budget_features_are_computed_again(samples, monkeypatch, caplog):
    monkeypatch.setenv(BUDGET_VARIABLE, str(5.5 * PHOTO_BYTES / 1e9))
    features = Features(network(), samples, "net")
    assert_right(features, network())
    assert len(list(features.cache.folder.iterdir())) == 5
    assert "no room for 22 of 27" in caplog.text


def test_the_least_recently_used_backbone_makes_room(samples, monkeypatch):
    old, recent = (Features(network(), samples[:8], name).cache.folder for name in ("a", "b"))
    os.utime(old, (0, 0))
    monkeypatch.setenv(BUDGET_VARIABLE, str(1.2 * folder_size(cache_folder()) / 1e9))
    new = Features(network(), samples[:8], "c").cache.folder
    assert set(new.parent.iterdir()) == {recent, new}


def test_damaged_and_vanished_files_are_computed_again(samples):
    features = Features(network(), samples[:4], "net")
    first, second, *_ = features.cache.folder.iterdir()
    first.write_bytes(first.read_bytes()[:100])
    second.unlink()
    assert_right(features, network())


def test_two_runs_can_fill_one_cache_at_once(samples):
    models = [network(), network()]
    with ThreadPoolExecutor(2) as pool:
        runs = list(pool.map(lambda model: Features(model, samples, "net"), models))
    for features in runs:
        assert_right(features, models[0])
    assert len(list(runs[0].cache.folder.iterdir())) == len(samples)


def test_zeroed_files_are_computed_again_and_mended(samples, loaded):
    for file in Features(network(), samples[:4], "net").cache.folder.iterdir():
        file.write_bytes(file.read_bytes()[:-100] + bytes(100))
    features = Features(network(), samples[:4], "net")
    everything(features), everything(features)
    assert len(loaded) == 8
    assert_right(features, network())


def test_features_of_another_precision_are_not_used(samples, loaded, monkeypatch):
    for policy in ("float32", "mixed_bfloat16"):
        monkeypatch.setattr(engine, "fast_policy", lambda policy=policy: policy)
        Features(network(), samples[:3], "net")
    assert len(loaded) == 6


def test_a_fit_needs_no_cache(tiny_photos, tiny_options, tiny_model, tmp_path, monkeypatch):
    (tmp_path / "file").touch()  # root could write to a read-only folder
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    figures = keras_cooc.fit(tiny_photos, **tiny_options).record.figures
    assert figures["top1"] == keras_cooc.load(tiny_model).record.figures["top1"]
