import json
from dataclasses import replace

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import keras_cooc
from keras_cooc import data, pixels
from keras_cooc.distribute.devices import ALONE
from keras_cooc.features.extraction import Features, samples_of
from keras_cooc.methods.default import closer_look
from keras_cooc.settings import resolve
from tests.formats.write_models import write_dinov2
from tests.gpu_kernels import ops_without_gpu_kernel


def choices(model):
    return {choice["name"]: choice["used"] for choice in model.record.choices}


def assert_works_in_every_way(model, photos, tmp_path):
    """Saved and loaded, it must give the fit's own figures, and explain and enrol."""
    loaded = keras_cooc.load(model.save(tmp_path / "model"))
    assert loaded.record == model.record
    result = keras_cooc.evaluate(loaded, photos)
    for name in ("top1", "calibration_error"):
        assert result.figures()[name] == pytest.approx(model.record.figures[name], abs=0.02)

    photo = result.examples[0]
    (explanation,) = keras_cooc.explain(loaded, photo, tmp_path / "pictures")
    height, width, _ = pixels.read(photo, None).shape
    assert len(explanation.pairs) == 3
    assert all(0 <= x <= width and 0 <= y <= height for p in explanation.pairs for x, y in p.peaks)
    larger = keras_cooc.enroll(
        loaded, data.Listing("new", (data.Example(photo.path, "a stranger"),))
    )
    assert larger.predict(photo)[0].labels[0] == "a stranger"


def test_the_default_says_what_it_chose_and_holds_nothing_else(dinov2_model):
    model = keras_cooc.load(dinov2_model)
    tried = choices(model)
    assert {"the closer look", "the search for offsets", "the global vector"} <= tried.keys()
    assert ("window" in model.backbone.output) == tried["the closer look"]
    descriptors = [name for name in tried if "×" in name or "global" in name]
    assert len(model.readout.terms) == sum(tried[name] for name in descriptors)
    layers = [layer.name.removesuffix("_pooling") for layer in model.readout.encoder.layers]
    assert set(layers) & {"last", "upper", "middle"} <= model.readout.terms.keys()
    page = (dinov2_model / "report.html").read_text()
    assert all(choice["finding"] in page for choice in model.record.choices)


def test_its_readout_has_gpu_kernels(dinov2_model):
    readout = keras_cooc.load(dinov2_model).readout.model()
    specs = {name: tf.TensorSpec(x.shape) for name, x in readout.input.items()}
    assert ops_without_gpu_kernel(tf.function(readout).get_concrete_function(specs)) == []


@pytest.mark.parametrize("closer", [False, True])
def test_the_closer_look_is_in_the_model_only_if_it_was_chosen(closer, tiny_photos, monkeypatch):
    verdict = {"name": "the closer look", "used": closer, "finding": ""}
    monkeypatch.setattr(closer_look, "judge", lambda *_: verdict)
    model = keras_cooc.fit(tiny_photos, image_size=56, glance=28, filters=4)
    assert (model.side, model.record.settings.view.glance) == ((448, 28) if closer else (56, 0))


class Planted(Features):
    """Stands in for one view's global vectors, and counts the photos that it is asked for."""

    def __init__(self, labels, signal, seed):
        random = np.random.default_rng(seed)
        examples = [data.Example(f"{n}.jpg", str(x), digest=str(n)) for n, x in enumerate(labels)]
        rows = signal * random.normal(size=(labels.max() + 1, 32))[labels]
        self.samples, self.devices, self.asked = samples_of(examples), ALONE, set()
        self.vectors = dict(zip(self.samples, rows + random.normal(size=rows.shape), strict=True))

    def fill(self):
        self.asked.update(self.samples)

    def read(self, rows, names):
        return {"pooled": np.array([self.vectors[self.samples[row]] for row in rows])}


@pytest.mark.parametrize("classes", [3, 200])
@pytest.mark.parametrize(("whole", "close"), [(0.5, 1.0), (1.0, 0.5)])
def test_the_better_view_is_found_from_a_few_photos(whole, close, classes):
    labels = np.arange(2000) % classes
    views = Planted(labels, whole, 0), Planted(labels, close, 1)
    assert closer_look.judge(*views, seed=0)["used"] == (close > whole)
    assert 0 < len(views[0].asked) <= 1.1 * closer_look.PILOT_PHOTOS


def test_an_equal_closer_look_is_not_paid_for_unless_photos_are_few():
    for photos, expected in ((2000, False), (10, True), (5, True)):
        labels = np.arange(photos) % 5
        views = Planted(labels, 1, 0), Planted(labels, 1, 0)
        assert closer_look.judge(*views, seed=0)["used"] == expected


def test_a_convolutional_backbone_is_combined_too(tiny_photos, tmp_path):
    model = keras_cooc.fit(tiny_photos, backbone="resnet18", image_size=100, filters=8, taps=2)
    assert "channels × channels, middle layer" in choices(model)
    assert_works_in_every_way(model, tiny_photos, tmp_path)


@pytest.mark.parametrize("closer", [False, True])
def test_a_second_backbone_sees_the_same_part_of_the_photo(
    closer, tiny_photos, tmp_path, monkeypatch
):
    write_dinov2(tmp_path / "random", np.random.default_rng(0))
    monkeypatch.setattr(
        closer_look, "judge", lambda *_: {"name": "", "used": closer, "finding": ""}
    )
    second = {"weights": tmp_path / "random", "second_backbone": "dinov2-small"}
    model = keras_cooc.fit(tiny_photos, image_size=56, glance=28, filters=4, **second)
    assert choices(model)["the global vector of dinov2-small"]
    assert model.record.settings.view.backbone == "dinov2-16-wide"
    assert_works_in_every_way(model, tiny_photos, tmp_path)


def test_an_enrolment_split_alone_gives_the_classes(tiny_photos):
    birds = data.load(tiny_photos)
    strangers = [replace(e, label=f"new {e.label}") for e in birds.split("test")]
    enrol = tuple(replace(e, split="enrol") for e in strangers[::3])
    protocol = replace(birds, examples=(*birds.split("train"), *enrol, *strangers[1::3]))
    model = keras_cooc.fit(protocol, backbone="resnet18", image_size=100, filters=8, taps=2)
    assert [model.predict(e)[0].labels[0] for e in enrol] == model.classes


def test_identical_blank_photos_give_a_sound_model(tmp_path):
    for name in ("train/a/1", "train/a/2", "train/b/1", "train/b/2"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (40, 40)).save(tmp_path / f"{name}.png")
    model = keras_cooc.fit(tmp_path, backbone="resnet18", image_size=32, filters=4)
    assert np.isfinite(model.predict(tmp_path / "train/a/1.png")[0].probabilities).all()


def test_the_papers_options_turn_combining_off():
    assert resolve().blocks.combine and resolve("best").view.second_backbone
    for options in ({"epochs": 1}, {"head": "svm"}, {"join": False}, {"preset": "paper-vgg16"}):
        assert not resolve(**options).blocks.combine
    assert not resolve("best", method="linear").view.second_backbone
    with pytest.raises(ValueError, match="no epochs"):
        resolve(combine=True, epochs=1)
    with pytest.raises(ValueError, match="second_backbone needs combine"):
        resolve(second_backbone="resnet18", head="svm")


def test_any_keras_model_can_be_the_backbone(tiny_photos, tmp_path):
    keras.utils.set_random_seed(0)
    layers = [keras.layers.Conv2D(8, 3, 2, activation="relu") for _ in range(3)]
    network = keras.Sequential([keras.Input((48, 48, 3)), keras.layers.Rescaling(1 / 255), *layers])
    before = json.dumps(network.get_config())
    model = keras_cooc.fit(tiny_photos, backbone=network, filters=4)
    assert model.side == 48 and network.name in model.record.weights
    assert json.dumps(network.get_config()) == before and network.trainable_weights
    assert_works_in_every_way(model, tiny_photos, tmp_path)
