import numpy as np
import pytest
from PIL import Image


@pytest.fixture
def scene():
    """Return a function from a seed to a picture with detail at many scales."""

    def draw(seed, size=(160, 120)):
        rng = np.random.default_rng(seed)
        layers = [
            Image.fromarray(rng.integers(0, 256, (cells, cells, 3), np.uint8)).resize(size)
            for cells in (3, 7, 16)
        ]
        return Image.fromarray(np.mean(layers, axis=0).astype(np.uint8))

    return draw


@pytest.fixture
def tree(tmp_path):
    """Return a function that makes empty files under one folder, for listings that open none."""

    def make(*names):
        root = tmp_path / "photos"
        for name in names:
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).touch()
        return root

    return make


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """An empty cache for one test."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache"
