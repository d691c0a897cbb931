import os
import shutil
from pathlib import Path

import pillow_heif
import pytest

if "PYTEST_XDIST_WORKER" in os.environ:
    # The solvers' threads spin while they wait, which starves the other worker.
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")

pillow_heif.register_heif_opener()  # for writing HEIC; the package reads it without this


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


@pytest.fixture(scope="session")
def tiny_photos(tmp_path_factory, _own_cache):
    """A folder with train/ (6 a class) and test/ (3 a class) of three of the demo's classes."""
    from keras_cooc.data import load

    root, demo = tmp_path_factory.mktemp("photos") / "birds", load("demo")
    for label in ("capped-barred", "crested-spotted", "masked-spotted"):
        for split, count in (("train", 6), ("test", 3)):
            (root / split / label).mkdir(parents=True)
            for example in [e for e in demo.split(split) if e.label == label][:count]:
                shutil.copy(example.path, root / split / label)
    return root


@pytest.fixture(scope="session")
def tiny_options():
    """The cheapest real fit."""
    return {"backbone": "resnet18", "image_size": 128, "filters": 16, "combine": False}


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory, tiny_photos, tiny_options):
    """The folder of a model fitted on `tiny_photos` with `tiny_options`."""
    import keras_cooc

    folder = tmp_path_factory.mktemp("models") / "tiny"
    keras_cooc.fit(tiny_photos, out=folder, **tiny_options)
    return folder


@pytest.fixture(scope="session")
def dinov2_model(tmp_path_factory, tiny_photos):
    """The folder of a model fitted on `tiny_photos` with the default settings."""
    import keras_cooc

    folder = tmp_path_factory.mktemp("models") / "default"
    keras_cooc.fit(tiny_photos, out=folder)
    return folder
