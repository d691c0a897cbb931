"""A caller's own Keras model as the backbone."""

import keras
import numpy as np
import pytest

import keras_cooc
from keras_cooc import backbones
from keras_cooc.backbones import given
from keras_cooc.errors import SettingsError
from keras_cooc.settings import resolve

PIXELS = np.random.default_rng(0).uniform(0, 255, (1, 64, 64, 3)).astype("float32")


def features(network, **options):
    model, options = given.from_options(network, {"image_size": 64, **options})
    return backbones.build(resolve(**options).view, model).model(backbones.LEVELS)(PIXELS)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=1e-4 * np.abs(expected).max())


def convolutions(name=None, dtype=None):
    layers = [keras.layers.Conv2D(4 + n, 2, 2, name=f"step{n}", dtype=dtype) for n in range(4)]
    return keras.Sequential([keras.Input((None, None, 3)), *layers], name=name)


def test_an_application_gets_its_own_preprocessing_and_is_tapped_below_its_classifier():
    network = keras.applications.MobileNet((64, 64, 3), alpha=0.25, weights=None)
    own = keras.Model(network.input, network.get_layer("conv_pw_13_relu").output)
    found = features(network)
    assert_close(found["map_0"], own(keras.applications.mobilenet.preprocess_input(PIXELS.copy())))
    assert [found[level].shape[1:] for level in backbones.LEVELS] == [(2, 2, 64), (2, 2, 128)]


@pytest.mark.parametrize(
    ("name", "module"),
    [
        ("resnet50", "resnet"),
        ("resnet50v2", "resnet_v2"),
        ("densenet121", "densenet"),
        ("efficientnetb0", "efficientnet"),
        ("inception_v3", "inception_v3"),
        ("mobilenetv2_1.00_224", "mobilenet_v2"),
        ("MobileNetV3Small", "mobilenet_v3"),
        ("vgg19", "vgg19"),
    ],
)
def test_preprocessing_follows_the_applications_name(name, module):
    network = convolutions(name)
    expected = network(getattr(keras.applications, module).preprocess_input(PIXELS.copy()))
    assert_close(features(network)["map_0"], expected)


def test_named_taps_are_found_inside_nested_models_in_the_networks_order():
    inner = convolutions()
    pixels = keras.Input((64, 64, 3))
    network = keras.Model(pixels, keras.layers.GlobalAveragePooling2D()(inner(pixels / 255)))
    found = features(network, taps=["step2", "step1"])
    second = inner.layers[1](inner.layers[0](PIXELS / 255))
    assert_close(found["map_0"], second)
    assert_close(found["map_1"], inner.layers[2](second))


def test_a_transformers_tokens_are_maps():
    pixels = keras.Input((64, 64, 3))
    tokens = keras.layers.Reshape((16, 4))(keras.layers.Conv2D(4, 16, 16)(pixels))
    tokens = keras.layers.ZeroPadding1D((1, 0))(tokens)  # a class token
    network = keras.Model(pixels, keras.layers.Dense(5)(keras.layers.Dense(6)(tokens)))
    assert_close(np.reshape(features(network)["map_0"], (1, 16, 5)), network(PIXELS)[:, 1:])


@keras.saving.register_keras_serializable(package="tests")
class Subclass(keras.Model):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.convolution = keras.layers.Conv2D(4, 8, 8)

    def build(self, shape):
        self.convolution.build(shape)

    def call(self, pixels):
        return self.convolution(pixels)


def test_a_subclass_is_tapped_at_its_output():
    network = Subclass()
    expected = network(PIXELS)
    assert_close(features(network)["map_0"], expected)


def test_a_model_in_mixed_precision_is_copied_in_full_precision():
    assert features(convolutions(dtype="mixed_float16"))["map_0"].dtype == "float32"


def test_models_with_the_same_weights_do_not_share_features(tiny_photos):
    inner, embeddings = convolutions(), []
    for offset in (0, -128):
        layers = [keras.Input((32, 32, 3)), keras.layers.Rescaling(1, offset), inner]
        model = keras_cooc.fit(tiny_photos, "linear", keras.Sequential(layers, name="mine"))
        embeddings.append(model.readout.statistics["sums"])
    assert np.abs(np.subtract(*embeddings)).max() > 0.1


@pytest.mark.parametrize(
    ("layers", "options", "message"),
    [
        ([keras.Input((3, 32, 32)), keras.layers.ReLU()], {}, "channels last"),
        ([keras.Input((32, 32, 3)), keras.layers.Flatten()], {}, "No layer"),
        ([keras.Input((32, 32, 3)), keras.layers.Lambda(lambda x: x)], {}, "Lambda"),
        (
            [keras.Input((32, 32, 3)), keras.layers.ReLU(name="here")],
            {"taps": ["gone"]},
            "are here",
        ),
        ([keras.Input((32, 32, 3)), keras.layers.ReLU()], {"image_size": 64}, "takes 32 pixels"),
        ([keras.Input((32, 32, 3)), keras.layers.ReLU()], {"tune_epochs": 1}, "named backbones"),
    ],
)
def test_what_cannot_work_is_refused(layers, options, message, tiny_photos):
    with pytest.raises(SettingsError, match=message):
        keras_cooc.fit(tiny_photos, backbone=keras.Sequential(layers), **options)
