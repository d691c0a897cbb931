import numpy as np
import pytest

from keras_cooc.settings import PRESETS, Settings, flatten, resolve, used_options


def test_no_options_give_the_defaults():
    assert resolve() == Settings()
    assert Settings().blocks.max_offset > 0


@pytest.mark.parametrize("preset", [None, *PRESETS])
def test_flat_options_resolve_to_the_same_settings(preset):
    assert resolve(**flatten(resolve(preset))) == resolve(preset)


def test_options_override_the_preset_and_keep_the_rest_of_it():
    settings = resolve("paper-resnet152", backbone="resnet50", filters=32)
    assert (settings.view.backbone, settings.blocks.filters) == ("resnet50", 32)
    assert (settings.view.image_size, settings.view.taps) == (448, 3)
    assert settings.blocks.max_offset is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"filter": 3}, "Try 'filters'"),
        ({"preset": "bets"}, "best"),
        ({"taps": 6}, "from 1 to 5"),
        ({"taps": "3"}, "type int"),
        ({"smoothing": float("nan")}, "smoothing"),
        ({"backbone": "alexnet"}, "resnet50"),
        ({"image_size": 200}, "multiple of 14"),
        ({"backbone": "resnet18", "glance": 112}, "attention"),
        ({"fc6": True}, "vgg16"),
    ],
)
def test_impossible_options_say_why(options, message):
    with pytest.raises(ValueError, match=message):
        resolve(**options)


def test_numpys_numbers_become_plain_ones():
    settings = resolve(filters=np.int64(8), smoothing=np.float32(0.5), rank=[np.int32(2), 3])
    assert repr(settings) == repr(resolve(filters=8, smoothing=0.5, rank=(2, 3)))


@pytest.mark.parametrize(
    ("options", "used", "unused"),
    [
        ({}, "filters", "components"),
        ({}, "head", "learning_rate"),
        ({"epochs": 1}, "learning_rate", "rank"),
        ({"method": "gmm"}, "components", "rank"),
        ({"method": "gmm", "head": "svm"}, "seed", "head"),
        ({"method": "isv"}, "rank", "filters"),
        ({"method": "linear", "ldcnn": True}, "descriptor_size", "salient"),
    ],
)
def test_options_of_no_effect_are_known(options, used, unused):
    assert used_options(resolve(**options)) & {used, unused} == {used}
