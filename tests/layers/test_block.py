import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy.ndimage import gaussian_filter
from scipy.signal import correlate2d

from keras_cooc.layers.block import CoOccurrenceBlock
from tests.gpu_kernels import ops_without_gpu_kernel

INPUTS = np.random.default_rng(0).normal(size=(3, 6, 8, 5)).astype("float32")
GATE = np.random.default_rng(1).random((3, 6, 8)).astype("float32")


@pytest.fixture(autouse=True)
def _seed():
    keras.utils.set_random_seed(0)


def smooth(maps, sigma, radius):
    return gaussian_filter(maps, sigma, mode="constant", radius=radius, axes=(1, 2))


def normalised_cooccurrence(fixed, shifted):
    values = np.array(
        [
            [correlate2d(b, a).max() for a in first.T for b in second.T]
            for first, second in zip(fixed, shifted, strict=True)
        ]
    )
    roots = np.sign(values) * np.sqrt(np.abs(values))
    return roots / np.linalg.norm(roots, axis=1, keepdims=True)


def twin(block, **settings):
    """A block with the weights of `block` and other settings."""
    other = CoOccurrenceBlock.from_config(block.get_config() | settings)
    other(keras.Input((5, 5, 5)))
    other.set_weights(block.get_weights())
    return other


def gradients(block, inputs):
    inputs = tf.convert_to_tensor(inputs)
    with tf.GradientTape() as tape:
        tape.watch(inputs)
        outputs = block(inputs)
    return tape.gradient(outputs, [inputs, *block.trainable_weights])


@pytest.mark.parametrize(("sigma", "radius"), [(0, 0), (0.5, 1), (1.2, 3)])
@pytest.mark.parametrize("gate", [None, GATE], ids=["plain", "gated"])
def test_follows_the_recipe(sigma, radius, gate):
    block = CoOccurrenceBlock(4, smoothing=sigma)
    block.build(INPUTS.shape)
    block.convolution.bias.assign([0.5, -0.2, 0.1, 0.0])
    kernel, bias = block.get_weights()
    maps = np.maximum(INPUTS.astype("float64") @ kernel[0, 0] + bias, 0)
    maps = smooth(maps if gate is None else maps * gate[..., None], sigma, radius)

    np.testing.assert_allclose(block.maps(INPUTS, gate), maps, atol=1e-5)
    np.testing.assert_allclose(
        block(INPUTS, gate=gate), normalised_cooccurrence(maps, maps), atol=1e-5
    )


def test_the_root_keeps_the_sign():
    block = CoOccurrenceBlock(2, activation=None, use_bias=False)
    block.build((None, 1, 1, 2))
    block.set_weights([np.eye(2)[None, None]])
    np.testing.assert_allclose(block(np.array([[[[4.0, -1]]]])), [[0.8, -0.4, -0.4, 0.2]], 1e-6)


def test_smoothing_both_maps_by_0_43_is_nearest_to_smoothing_one_by_0_5():
    maps = np.pad(INPUTS, [(0, 0), (2, 2), (2, 2), (0, 0)])
    release = normalised_cooccurrence(maps, smooth(maps, 0.5, 1))

    def error(sigma):
        block = CoOccurrenceBlock(5, smoothing=sigma, activation=None, use_bias=False)
        block.build(maps.shape)
        block.set_weights([np.eye(5)[None, None]])
        return np.linalg.norm(block(maps) - release, axis=1).mean()

    errors = {sigma: error(sigma) for sigma in [0.5**1.5, 0.42, 0.43, 0.44, 0.5]}
    assert min(errors, key=errors.get) == 0.43
    assert errors[0.43] < 0.005


def test_gated_functional_model_of_unknown_size_under_xla():
    block, inputs, gate = (
        CoOccurrenceBlock(4),
        keras.Input((None, None, 5)),
        keras.Input((None,) * 2),
    )
    model = keras.Model([inputs, gate], block(inputs, gate=gate))
    model.compile(jit_compile=True)
    assert model.output_shape == (None, 16)
    # The second batch is smaller, so that Keras traces with an unknown batch size.
    predicted = model.predict([INPUTS, GATE], batch_size=2, verbose=0)
    np.testing.assert_allclose(predicted, block(INPUTS, gate=GATE), atol=1e-5)


def test_channels_first():
    block, transposed = CoOccurrenceBlock(4), INPUTS.transpose(0, 3, 1, 2)
    expected = block(INPUTS, gate=GATE)
    first = twin(block, data_format="channels_first")
    np.testing.assert_allclose(first(transposed, gate=GATE), expected, atol=1e-5)
    assert first.maps(transposed).shape == (3, 4, 6, 8)
    np.testing.assert_allclose(
        gradients(first, transposed)[1], gradients(block, INPUTS)[1], atol=1e-5
    )


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_mixed_precision_does_not_overflow(dtype):
    block, large = CoOccurrenceBlock(4), 200 * INPUTS
    expected = block(large)
    mixed = twin(block, dtype=f"mixed_{dtype}")
    outputs = mixed(large)
    assert outputs.dtype == dtype
    assert {weight.dtype for weight in mixed.weights} == {"float32"}
    np.testing.assert_allclose(tf.cast(outputs, "float32"), expected, atol=5e-3)
    assert all(np.isfinite(gradient).all() for gradient in gradients(mixed, large))


def test_gradient_matches_finite_differences():
    block = CoOccurrenceBlock(2, activation="tanh", dtype="float64")
    inputs = INPUTS[:1, :3, :3, :2].astype("float64")
    (exact,), (numerical,) = tf.test.compute_gradient(block, [inputs], delta=1e-6)
    np.testing.assert_allclose(exact, numerical, atol=1e-6)


def test_blank_images_dead_maps_and_ties_give_finite_repeatable_gradients():
    inputs = np.stack([np.zeros_like(INPUTS[0]), np.ones_like(INPUTS[0]), np.abs(INPUTS[0])])
    block = CoOccurrenceBlock(4)
    block.build(inputs.shape)
    block.convolution.kernel.assign(np.ones((1, 1, 5, 1)) * [1, 1, -1, 0])
    assert not np.any(block(inputs)[0])
    for first, second in zip(gradients(block, inputs), gradients(block, inputs), strict=True):
        assert np.isfinite(first).all()
        np.testing.assert_array_equal(first, second)


def test_empty_batch():
    assert CoOccurrenceBlock(4)(INPUTS[:0]).shape == (0, 16)


def classifier(**settings):
    block = CoOccurrenceBlock(4, max_offset=3, **settings)
    return keras.Sequential([keras.Input((8, 8, 2)), block, keras.layers.Dense(2)])


def test_learns_whether_two_parts_lie_near_each_other_under_xla():
    random, near = np.random.default_rng(0), np.arange(64) % 2
    images = np.zeros((64, 8, 8, 2), "float32")
    rows = random.integers(8, size=64)
    images[np.arange(64), rows, 0, 0] = images[np.arange(64), rows, np.where(near, 2, 7), 1] = 1
    # At so high a rate, some random starts never leave chance.
    model = classifier(kernel_initializer=keras.initializers.RandomUniform(0.1, 1, seed=0))
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(0.1), loss, metrics=["accuracy"], jit_compile=True)
    history = model.fit(images, near, batch_size=24, epochs=15, verbose=0).history
    assert history["accuracy"][-1] == 1


@pytest.mark.parametrize("dtype", ["float32", "mixed_float16", "mixed_bfloat16"])
def test_every_operation_of_a_training_step_has_a_gpu_kernel(dtype):
    model = classifier(dtype=dtype)
    model.compile("adam", "mse")
    batch = tf.TensorSpec([None, 8, 8, 2]), tf.TensorSpec([None, 2])
    step = tf.function(model.train_step, autograph=False).get_concrete_function(batch)
    assert ops_without_gpu_kernel(step) == []


@pytest.mark.parametrize(
    "setting",
    [{"filters": 0}, {"smoothing": -1}, {"smoothing": np.nan}, {"max_offset": -1}],
    ids=str,
)
def test_impossible_settings_are_named(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        CoOccurrenceBlock(**setting)


def test_the_convolution_takes_initializers_and_regularizers_and_keeps_them():
    given = CoOccurrenceBlock(
        2,
        kernel_initializer="ones",
        bias_initializer="ones",
        kernel_regularizer="l2",
        bias_regularizer="l1",
    )
    block = CoOccurrenceBlock.from_config(given.get_config())
    block(np.ones((1, 2, 2, 3), "float32"))
    assert all((weights == 1).all() for weights in block.get_weights())
    assert sorted(map(float, block.losses)) == pytest.approx([0.01 * 2, 0.01 * 6])
