import subprocess
import sys

import pytest

import keras_cooc
from keras_cooc.data import Listing, load
from keras_cooc.errors import DataError


@pytest.mark.parametrize("name", ["cub", "demo", "fish"])
def test_a_users_folder_wins_over_a_built_in_name(tree, monkeypatch, name):
    monkeypatch.chdir(tree(f"{name}/cod/1.jpg", f"{name}/eel/1.jpg"))
    assert load(name).classes == load(f"./{name}").classes == ["cod", "eel"]
    assert "not the built-in" in load(name).note


@pytest.mark.parametrize(
    ("data", "data_dir", "complaint"),
    [
        ("gone", None, "gone does not exist"),
        ("a/1.jpg", None, "is not a table"),
        ("", None, "No data set"),
        ("food100", None, "--data-dir"),
        ("fish:1b", None, "--data-dir"),
        ("fish:2c", "a", r"Expected fish\["),
        ("cub", "gone", "gone is not a folder"),
        ("cub", "a", "no train_test_split.txt in a"),
        (".", "a", "no meaning"),
    ],
)
def test_bad_requests(tree, monkeypatch, data, data_dir, complaint):
    monkeypatch.chdir(tree("a/1.jpg"))
    with pytest.raises(DataError, match=complaint):
        load(data, data_dir)


@pytest.mark.parametrize(("name", "safe"), [("../x", "x"), ("..", "photos"), ("鳥 2/a", "鳥-2-a")])
def test_a_listings_name_is_safe_as_a_folder(name, safe):
    assert Listing(name, ()).name == safe


def test_importing_loads_nothing_slow():
    # The package's own __init__ is left out, since Keras imports some of these itself.
    script = f"""
import sys, types
sys.modules["keras_cooc"] = package = types.ModuleType("keras_cooc")
package.__path__ = {list(keras_cooc.__path__)!r}
import keras_cooc.data
print(*sys.modules)
"""
    modules = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "keras_cooc.data.datasets.tfds" in modules
    assert not modules & {"chardet", "pandas", "scipy", "sklearn", "tensorflow_datasets"}
