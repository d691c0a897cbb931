import numpy as np
import pytest
from sklearn.decomposition import PCA

from keras_cooc import CoOccurrenceBlock
from keras_cooc.methods.initialisation import initialise
from keras_cooc.settings import resolve


class Maps:
    """Stands in for the cached features of some photos."""

    def __init__(self, **arrays):
        self.arrays = {name: array.astype("float32") for name, array in arrays.items()}
        self.shapes = {name: array.shape[1:] for name, array in arrays.items()}

    def __len__(self):
        return len(self.arrays["map_0"])

    def take(self, rows):
        return Maps(**{name: array[rows] for name, array in self.arrays.items()})

    def batches(self, names):
        yield {name: self.arrays[name] for name in names}


def started(maps, **options):
    block = CoOccurrenceBlock(options["filters"], smoothing=0)
    block.build(maps.arrays["map_0"].shape)
    initialise(block, maps, "map_0", resolve(**options))
    return block


def test_each_filter_fires_on_one_planted_part_and_none_on_the_gated_background():
    random = np.random.default_rng(0)
    kinds = random.integers(0, 5, (30, 6, 6))
    cells = np.eye(40)[kinds] + 0.02 * random.normal(size=(30, 6, 6, 40)) + 3
    fires = started(Maps(map_0=cells, gate=kinds < 4), filters=4).maps(cells).numpy() > 0
    table = np.array([fires[kinds == kind].mean(0) for kind in range(5)])
    np.testing.assert_array_equal(table[:, table[:4].argmax(1)], np.eye(5, 4))


def test_pca_gives_each_leading_direction_in_both_signs():
    cells = np.random.default_rng(0).normal(size=(60, 8, 8, 6)) * [1, 9, 1, 3, 1, 1] + 5
    kernel = started(Maps(map_0=cells), filters=4, start="pca").convolution.kernel.numpy()[0, 0]
    cosines = PCA(2).fit(cells.reshape(-1, 6)).components_ @ kernel / np.linalg.norm(kernel, axis=0)
    np.testing.assert_allclose(abs(cosines), [[1, 1, 0, 0], [0, 0, 1, 1]], atol=0.02)
    np.testing.assert_array_equal(kernel[:, ::2], -kernel[:, 1::2])


@pytest.mark.parametrize("kind", ["parts", "pca"])
def test_blank_maps_and_more_filters_than_channels_give_finite_weights(kind):
    block = started(Maps(map_0=np.ones((2, 3, 3, 2))), filters=8, start=kind)
    assert all(np.isfinite(weights).all() for weights in block.get_weights())
