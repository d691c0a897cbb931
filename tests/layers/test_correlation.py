import itertools

import numpy as np
import pytest
import tensorflow as tf

from keras_cooc.layers import correlation
from keras_cooc.layers.correlation import best_offsets, max_correlation, products, spectra, steps

cheaper_search = correlation._cheaper_search


@pytest.fixture(autouse=True, params=[products, spectra], ids=["products", "spectra"])
def search(request, monkeypatch):
    """Every test holds for both searches, whichever would be chosen."""
    monkeypatch.setattr(correlation, "_cheaper_search", lambda *_: request.param.search)
    return request.param.search


def moved(maps, dy, dx):
    """`maps[..., y + dy, x + dx, :]` at each (y, x), and zero outside."""
    height, width = maps.shape[-3:-1]
    padded = np.pad(maps, [(0, 0)] * (maps.ndim - 3) + [(height, height), (width, width), (0, 0)])
    return padded[..., height + dy : 2 * height + dy, width + dx : 2 * width + dx, :]


def brute_force(maps, max_offset):
    """Try every offset in float64. Returns the values and the offsets."""
    maps = maps.astype(np.float64)
    reach = [s - 1 if max_offset is None else min(s - 1, max_offset) for s in maps.shape[1:3]]
    offsets = np.array(list(itertools.product(*(range(-r, r + 1) for r in reach))))
    responses = np.array([np.einsum("byxi,byxj->bij", maps, moved(maps, *o)) for o in offsets])
    return responses.max(axis=0), offsets[responses.argmax(axis=0)]


def paper_gradient(maps, offsets, upstream):
    gradient = np.zeros(maps.shape)
    for b, i, j in np.ndindex(upstream.shape):
        dy, dx = offsets[b, i, j]
        gradient[b, ..., i] += upstream[b, i, j] * moved(maps[b, ..., j, None], dy, dx)[..., 0]
        gradient[b, ..., j] += upstream[b, i, j] * moved(maps[b, ..., i, None], -dy, -dx)[..., 0]
    return gradient


def values_and_gradient(maps, max_offset, upstream=None):
    maps = tf.convert_to_tensor(maps)
    with tf.GradientTape() as tape:
        tape.watch(maps)
        values = max_correlation(maps, max_offset)
    return values, tape.gradient(values, maps, upstream)


def assert_matches_brute_force(maps, max_offset, run=values_and_gradient):
    expected, offsets = brute_force(maps, max_offset)
    upstream = np.random.default_rng(0).normal(size=expected.shape).astype(maps.dtype)
    values, gradient = run(maps, max_offset, tf.constant(upstream))
    tolerance = 1e-12 if maps.dtype == np.float64 else 1e-5
    assert values.dtype == gradient.dtype == maps.dtype
    for result, wanted in [(values, expected), (gradient, paper_gradient(maps, offsets, upstream))]:
        np.testing.assert_allclose(result, wanted, rtol=0, atol=tolerance * np.abs(wanted).max())
    np.testing.assert_array_equal(best_offsets(maps, max_offset), offsets)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("seed", range(40))
def test_random_shapes_offsets_and_signs(seed, dtype):
    random = np.random.default_rng(seed)
    maps = random.normal(size=random.integers(1, [4, 10, 10, 7]))
    if seed % 3 == 1:
        maps = np.abs(maps)
    elif seed % 3 == 2:
        # Maps of opposite signs: their best response is negative, and lies in a far corner.
        maps = np.abs(maps) * random.choice([-1, 1], maps.shape[-1])
    assert_matches_brute_force(maps.astype(dtype), random.choice([None, None, 0, 1, 2, 3, 5]))


@pytest.mark.parametrize("size", [(1, 1), (1, 6), (6, 1), (2, 2), (3, 70)])
@pytest.mark.parametrize("max_offset", [None, 1, 100, 2**40])
def test_thin_maps_and_offsets_past_the_map(size, max_offset):
    assert_matches_brute_force(np.random.default_rng(0).normal(size=(2, *size, 3)), max_offset)


@pytest.mark.parametrize("xla", [False, True])
@pytest.mark.parametrize("size", [2000, 40], ids=["several images", "part of an image"])
def test_work_that_takes_several_unequal_steps(monkeypatch, size, xla):
    monkeypatch.setattr(steps, "SIZE", size)
    maps = np.random.default_rng(0).normal(size=(7, 4, 5, 5))
    assert_matches_brute_force(maps, 2, tf.function(values_and_gradient, jit_compile=xla))


@pytest.mark.parametrize("scale", [1e-10, 1e10])
def test_very_small_and_large_values(scale):
    maps = scale * np.random.default_rng(0).normal(size=(2, 5, 6, 4))
    assert_matches_brute_force(maps.astype("float32"), None)


@pytest.mark.parametrize("max_offset", [None, 2])
def test_under_xla(max_offset):
    maps = np.random.default_rng(0).normal(size=(3, 5, 7, 4)).astype("float32")
    assert_matches_brute_force(maps, max_offset, tf.function(values_and_gradient, jit_compile=True))


def test_a_traced_step_compiles_under_xla_later():
    maps = np.random.default_rng(0).normal(size=(3, 5, 7, 4)).astype("float32")
    forward = tf.function(lambda x: max_correlation(x, 2), [tf.TensorSpec([None, 5, 7, 4])])

    @tf.function(jit_compile=True)
    def step(maps):
        with tf.GradientTape() as tape:
            tape.watch(maps)
            values = forward(maps)
        return tape.gradient(values, maps)

    np.testing.assert_allclose(step(maps), values_and_gradient(maps, 2)[1], atol=1e-4)


def test_each_search_is_chosen_where_it_has_less_to_do(search):
    shapes = {
        products.search: [(7, 7, 99), (7, 7, 5), (56, 56, 0), (None, None, 1)],
        spectra.search: [(14, 14, 99), (14, 14, 5), (56, 56, 5), (None, 7, 5)],
    }
    assert {cheaper_search(*shape) for shape in shapes[search]} == {search}


def test_gradient_matches_finite_differences():
    maps = np.random.default_rng(0).normal(size=(1, 3, 4, 3))
    (exact,), (numerical,) = tf.test.compute_gradient(max_correlation, [maps], delta=1e-6)
    np.testing.assert_allclose(exact, numerical, atol=1e-6)


def test_offset_of_a_planted_pair():
    maps = np.zeros((1, 6, 8, 3), "float32")
    maps[0, 4, 1, 0] = maps[0, 2, 6, 1] = 1
    offsets = best_offsets(maps).numpy()[0]
    assert offsets[0, 1].tolist() == [-2, 5]
    assert offsets[1, 0].tolist() == [2, -5]
    assert not offsets[2].any()


@pytest.mark.parametrize("seed", range(5))
def test_ties_give_a_repeatable_gradient_through_a_true_maximum(seed):
    maps = (np.random.default_rng(seed).random((3, 4, 5, 6)) < 0.2).astype("float32")
    maps[0, ..., 0], maps[0, ..., 1], maps[1, ..., 1] = 0, 1, maps[1, ..., 0]
    expected, _ = brute_force(maps, None)

    offsets = best_offsets(maps).numpy()
    first, second = (values_and_gradient(maps, None)[1] for _ in range(2))

    for b, i, j in np.ndindex(expected.shape):
        reached = (maps[b, ..., i] * moved(maps[b], *offsets[b, i, j])[..., j]).sum()
        assert reached == expected[b, i, j]
    np.testing.assert_array_equal(offsets, -offsets.swapaxes(1, 2))
    np.testing.assert_array_equal(first, second)
    np.testing.assert_allclose(first, paper_gradient(maps, offsets, np.ones(expected.shape)))


def test_zero_maps_give_zeros():
    values, gradient = values_and_gradient(tf.zeros((2, 4, 5, 3)), None)
    assert not np.any(values) and not np.any(gradient)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_non_finite_value_spoils_only_its_own_image(bad):
    maps = np.random.default_rng(0).normal(size=(2, 4, 5, 3)).astype("float32")
    clean = values_and_gradient(maps, None)
    maps[0, 1, 1, 1] = bad
    for result, wanted in zip(values_and_gradient(maps, None), clean, strict=True):
        assert not np.isfinite(result[0]).all()
        np.testing.assert_array_equal(result[1], wanted[1])


def test_empty_batch():
    values, gradient = values_and_gradient(tf.zeros((0, 4, 5, 3)), None)
    assert (values.shape, gradient.shape) == ((0, 3, 3), (0, 4, 5, 3))
    assert best_offsets(tf.zeros((0, 4, 5, 3))).shape == (0, 3, 3, 2)


def test_inference_does_not_look_for_offsets():
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        maps = tf.compat.v1.placeholder(tf.float32, [None, 4, 5, 3])
        values = max_correlation(maps)
        gradient = tf.gradients(values, maps)

        def operations_run(target):
            metadata = tf.compat.v1.RunMetadata()
            options = tf.compat.v1.RunOptions(output_partition_graphs=True)
            session.run(target, {maps: np.ones((1, 4, 5, 3))}, options, metadata)
            nodes = [node for graph in metadata.partition_graphs for node in graph.node]
            return {node.op for node in nodes if node.attr["T"].type == tf.float32}

        # Only the search for a maximum's row takes differences from it, and their least.
        assert "Max" in operations_run(values) and "Minimum" not in operations_run(values)
        assert "Minimum" in operations_run(gradient)
