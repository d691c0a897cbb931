import numpy as np
from sklearn.preprocessing import normalize

from keras_cooc.layers import ChannelPooling, PartPooling

RANDOM = np.random.default_rng(0)
CHANNELS = RANDOM.normal(size=(2, 4, 3, 5)).astype("float32")


def test_a_parts_row_is_its_cells_mean_deviation_and_an_absent_part_is_zero():
    owners, usual = RANDOM.integers(0, 2, (2, 4, 3)), RANDOM.normal(size=(3, 5))
    parts, layer = np.eye(3, dtype="float32")[owners], PartPooling(prior_mass=4)
    layer.build([parts.shape, CHANNELS.shape])
    layer.usual.assign(usual)
    expected = np.zeros((2, 3, 5))
    for photo, part in np.ndindex(2, 2):
        cells = CHANNELS[photo][owners[photo] == part]
        expected[photo, part] = (cells - usual[part]).sum(0) / (len(cells) + 4)
    np.testing.assert_allclose(
        layer([parts, CHANNELS]), normalize(expected.reshape(2, -1)), atol=1e-6
    )
    assert layer.pairs[1 * 5 + 2].tolist() == [1, 3 + 2]


def test_a_texture_holds_the_signed_root_of_each_pair_that_it_names():
    layer = ChannelPooling()
    values = layer(CHANNELS)
    assert len({frozenset(pair) for pair in layer.pairs.tolist()}) == values.shape[1] == 15
    sums = np.stack([(CHANNELS[..., i] * CHANNELS[..., j]).sum((1, 2)) for i, j in layer.pairs], 1)
    np.testing.assert_allclose(values, normalize(np.sign(sums) * np.abs(sums) ** 0.5), atol=1e-5)
