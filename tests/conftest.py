import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def shared():
    """The folder of real photos, index files and reference outputs."""
    folder = os.environ.get("KERAS_COOC_TEST_DATA")
    if not folder:
        pytest.skip("set KERAS_COOC_TEST_DATA to the folder of real photos and reference outputs")
    return Path(folder)


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    """Keep tests out of the user's feature cache, but let them reuse downloaded weights."""
    user_cache = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HOME", os.environ.get("HF_HOME", str(user_cache / "huggingface")))
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def random_resnet152(tmp_path_factory):
    """Keras's ResNet152 with random weights, and a file of them."""
    import keras

    keras.utils.set_random_seed(0)
    network = keras.applications.ResNet152(include_top=False, weights=None)
    for layer in network.layers:
        if layer.name.endswith("_3_bn"):  # keeps fifty residual sums from overflowing
            layer.gamma.assign(0.2 * layer.gamma)
    file = tmp_path_factory.mktemp("resnet152") / "random.weights.h5"
    network.save_weights(file)
    return network, file
