import json
import os
from pathlib import Path

import keras
import numpy as np
import pytest
import safetensors.numpy

from keras_cooc import backbones
from keras_cooc.backbones.weights import locate
from keras_cooc.errors import ModelError
from keras_cooc.settings import BACKBONES, resolve
from tests.formats.write_models import write_dinov2

# timm's ResNet152 has the blocks of its ResNet50, and is not worth a download of its own.
ON_THE_HUB = [name for name in BACKBONES if name != "resnet152"]


def on_the_hub(name):
    return list(BACKBONES[name].sources)[-1]


@pytest.fixture(scope="module")
def references():
    """PyTorch's outputs for a generated picture and, with the test data, for a real photo."""
    files = [Path(__file__).with_name("pytorch.npz")]
    if folder := os.environ.get("KERAS_COOC_TEST_DATA"):
        files.append(Path(folder, "reference", "backbones.npz"))
    return [np.load(file) for file in files]


def build(**options):
    return backbones.build(resolve(**options).view)


def assert_close(actual, expected, tolerance=1e-4):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * np.abs(expected).max())


@pytest.mark.parametrize("name", ON_THE_HUB)
def test_matches_pytorch_before_and_after_saving(name, references, tmp_path):
    key = name.replace("-", "_")
    view = {"image_size": 224, "glance": 0, "taps": 3, "fc6": name == "vgg16"}
    models = [build(backbone=name, weights=on_the_hub(name), **view).model()]
    if name != "dinov2-large":  # over a gigabyte, of the same layers as the smaller ones
        models[0].save(tmp_path / "backbone.keras")
        models.append(keras.saving.load_model(tmp_path / "backbone.keras"))

    first, *others = references
    for reference in [first, *(each for each in others if f"{key}_mean" in each)]:
        for model in models:
            features = model(reference["image"][None].astype("float32"))
            last = features["map_2"].numpy()[0]
            assert_close(last.mean((0, 1)), reference[f"{key}_mean"])
            assert_close(last[0, 1], reference[f"{key}_corner"])
            pooled = next(f"{key}_{k}" for k in ("cls", "fc6", "mean") if f"{key}_{k}" in reference)
            assert_close(features["pooled"][0, -len(reference[pooled]) :], reference[pooled])


def test_resnet152_takes_weights_in_timms_layout(tmp_path):
    """Each block that the depth adds to ResNet50 is silenced, so the two must agree."""
    source = locate(on_the_hub("resnet50"))
    arrays = source.arrays()
    for stage, blocks in ((2, range(4, 8)), (3, range(6, 36))):
        second = {n: x for n, x in arrays.items() if n.startswith(f"layer{stage}.1.")}
        for index in blocks:
            for name, array in second.items():
                arrays[name.replace(".1.", f".{index}.")] = array * ("bn3" not in name)
    arrays = {name: x for name, x in arrays.items() if x.ndim}
    safetensors.numpy.save_file(arrays, tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text(json.dumps(source.config | {"architecture": "resnet152"}))

    deep = build(backbone="resnet152", weights=str(tmp_path), image_size=64).model()
    assert sum(weight.ndim == 4 for weight in deep.weights) == 151 + 4  # and four shortcuts
    pixels = np.random.default_rng(0).uniform(0, 255, (1, 64, 64, 3)).astype("float32")
    expected = build(backbone="resnet50", image_size=64).model()(pixels)["map_0"]
    assert_close(deep(pixels)["map_0"], expected.numpy())


def test_resnet152_has_the_taps_and_preprocessing_of_keras(random_resnet152):
    network, file = random_resnet152
    pixels = np.random.default_rng(0).uniform(0, 255, (1, 64, 64, 3)).astype("float32")
    names = ["conv4_block36_out", "conv5_block1_out", "conv5_block2_out", "conv5_block3_out"]
    own = keras.Model(network.input, [network.get_layer(name).output for name in names])
    expected = own(keras.applications.resnet.preprocess_input(pixels.copy()))

    backbone = build(backbone="resnet152", weights=str(file), image_size=64, taps=3)
    features = backbone.model(["below"])(pixels)
    for name, tap in zip(["below", "map_0", "map_1", "map_2"], expected, strict=True):
        assert_close(features[name], tap.numpy())


def test_vgg16_with_keras_weights_has_the_preprocessing_of_keras(tmp_path):
    network = keras.applications.VGG16(include_top=False, weights=None)
    network.save_weights(tmp_path / "vgg.weights.h5")
    pixels = np.random.default_rng(0).uniform(0, 255, (1, 32, 32, 3)).astype("float32")
    own = keras.Model(network.input, network.get_layer("block5_conv3").output)
    ours = build(backbone="vgg16", weights=str(tmp_path / "vgg.weights.h5"), image_size=32).model()
    expected = own(keras.applications.vgg16.preprocess_input(pixels.copy()))
    assert_close(ours(pixels)["map_0"], expected.numpy())


def test_stage_two_trains_a_copy_of_the_tapped_convolutions_only():
    folder = locate(on_the_hub("resnet18")).path.parent
    backbone = build(backbone="resnet18", weights=str(folder), image_size=64, taps=1)
    top = backbone.trainable_top()
    assert [tuple(weight.shape) for weight in top.trainable_weights] == [(3, 3, 512, 512)] * 2
    assert not {id(weight) for weight in top.weights} & {id(w) for w in backbone.top.weights}


def test_weights_that_cannot_be_had_are_an_error_with_the_cause(tmp_path):
    with pytest.raises(ModelError, match=r"absent: no such file or folder"):
        build(weights=str(tmp_path / "absent"))
    (tmp_path / "junk.weights.h5").write_text("not weights")
    with pytest.raises(ModelError, match="junk"):
        build(backbone="vgg16", weights=str(tmp_path / "junk.weights.h5"))


def test_weights_of_another_network_are_refused():
    with pytest.raises(ModelError, match="resnet50"):
        build(backbone="resnet50", weights=on_the_hub("dinov2-small"))
    with pytest.raises(ModelError, match="DINOv2"):
        build(backbone="dinov2-small", weights=on_the_hub("resnet18"))


def test_a_checkpoint_is_named_as_what_it_is():
    assert resolve(weights="hf://facebook/dinov2-large").view.backbone == "dinov2-large"
    assert resolve(weights=on_the_hub("resnet50")) == resolve(
        backbone="resnet50", weights=on_the_hub("resnet50")
    )
    assert [locate(on_the_hub(name)).name for name in ON_THE_HUB] == ON_THE_HUB
    folder = locate(on_the_hub("dinov2-registers-small")).path.parent
    assert (
        build(backbone="dinov2-base", weights=str(folder), image_size=28, glance=0).name
        == "dinov2-registers-small"
    )


def test_a_checkpoint_is_normalised_as_it_says(tmp_path):
    write_dinov2(tmp_path / "net", np.random.default_rng(0))
    options = {"weights": str(tmp_path / "net"), "image_size": 28, "glance": 0}
    pixels, usual = np.random.default_rng(0).uniform(0, 1, (1, 28, 28, 3)), build(**options)
    stated = {"image_mean": [0.53] * 3, "image_std": [0.26] * 3}
    (tmp_path / "net" / "preprocessor_config.json").write_text(json.dumps(stated))
    own = build(**options)
    same = (pixels - 0.53) / 0.26 * [0.229, 0.224, 0.225] + [0.485, 0.456, 0.406]
    assert_close(own.model()(255 * pixels)["map_0"], usual.model()(255 * same)["map_0"].numpy())
    assert own.details != usual.details
