import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy.signal import correlate2d

from keras_cooc.errors import SettingsError
from keras_cooc.layers.block import CoOccurrenceBlock
from keras_cooc.layers.cooccurrence import CoOccurrence

MAPS = np.random.default_rng(0).normal(size=(4, 5, 7, 3)).astype("float32")


def equation(maps):
    channels = maps.transpose(0, 3, 1, 2).astype("float64")
    return np.array([[correlate2d(b, a).max() for a in image for b in image] for image in channels])


def test_equals_the_equation():
    np.testing.assert_allclose(CoOccurrence()(MAPS), equation(MAPS), atol=1e-4)


def test_no_offset_is_bilinear_pooling():
    bilinear = np.einsum("byxi,byxj->bij", MAPS, MAPS).reshape(4, 9)
    np.testing.assert_allclose(CoOccurrence(max_offset=0)(MAPS), bilinear, atol=1e-4)


def test_unchanged_by_translation_mirroring_and_quarter_turns():
    layer, maps = CoOccurrence(), np.abs(MAPS)
    translated = np.pad(maps, [(0, 0), (3, 0), (1, 2), (0, 0)])
    for changed in [translated, maps[:, :, ::-1], np.rot90(maps, axes=(1, 2))]:
        np.testing.assert_allclose(layer(changed), layer(maps), rtol=1e-5)


def test_channels_first():
    layer = CoOccurrence(data_format="channels_first")
    np.testing.assert_allclose(layer(MAPS.transpose(0, 3, 1, 2)), equation(MAPS), atol=1e-4)
    assert layer(keras.Input((3, None, None))).shape == (None, 9)


def test_data_format_follows_the_keras_setting(monkeypatch):
    monkeypatch.setattr(keras.config, "image_data_format", lambda: "channels_first")
    assert CoOccurrence().data_format == CoOccurrenceBlock().data_format == "channels_first"


def test_one_graph_takes_any_batch_height_and_width():
    graph = tf.function(CoOccurrence()).get_concrete_function(tf.TensorSpec([None, None, None, 3]))
    assert graph.output_shapes.as_list() == [None, 9]
    for maps in [MAPS, MAPS[:1, :1, :1], MAPS[:3, :, :2]]:
        np.testing.assert_allclose(graph(tf.constant(maps)), equation(maps), atol=1e-4)
    assert graph(tf.constant(MAPS[:0])).shape == (0, 9)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_mixed_precision_rounds_only_the_input_and_the_result(dtype):
    maps = tf.constant(MAPS)
    with tf.GradientTape() as tape:
        tape.watch(maps)
        values = CoOccurrence(dtype=f"mixed_{dtype}")(maps)
    rounded = tf.cast(maps, dtype).numpy()
    assert values.dtype == dtype
    np.testing.assert_allclose(tf.cast(values, "float32"), equation(rounded), rtol=2**-8)
    assert np.isfinite(tape.gradient(values, maps)).all()


def sequential(inner):
    return keras.Sequential([keras.Input((None, None, 3)), *inner])


def functional(inner):
    inputs = keras.Input((5, 7, 3))
    return keras.Model(inputs, inner[1](inner[0](inputs)))


class Subclassed(keras.Model):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def call(self, inputs):
        return self.inner[1](self.inner[0](inputs))


@pytest.mark.parametrize(
    "mode",
    [{"run_eagerly": True}, {"jit_compile": False}, {"jit_compile": True}],
    ids=["eager", "graph", "xla"],
)
@pytest.mark.parametrize("build", [sequential, functional, Subclassed])
def test_a_training_step_in_every_kind_of_model(build, mode):
    kernel = np.random.default_rng(1).normal(size=(3, 2))
    dense = keras.layers.Dense(2, use_bias=False, kernel_initializer=lambda *_, **__: kernel)
    model = build([dense, CoOccurrence()])
    model.compile(keras.optimizers.SGD(1.0), lambda _, y: keras.ops.mean(y), **mode)

    loss = model.train_on_batch(MAPS, np.zeros((4, 4)))

    nudges = 1e-6 * np.eye(6).reshape(6, 3, 2)
    expected, *nudged = (equation(MAPS @ (kernel + nudge)).mean() for nudge in [0, *nudges])
    assert loss == pytest.approx(expected, rel=1e-5)
    slopes = (np.array(nudged) - expected).reshape(3, 2) / 1e-6
    np.testing.assert_allclose(kernel - dense.kernel.numpy(), slopes, atol=1e-3)


@pytest.fixture(scope="module")
def model():
    """Both layers, with settings that differ from the defaults."""
    keras.utils.set_random_seed(0)
    inputs = keras.Input((None, None, 3))
    block = CoOccurrenceBlock(4, max_offset=2, smoothing=0.8, activation="tanh", use_bias=False)
    return keras.Model(inputs, keras.ops.concatenate([CoOccurrence(1)(inputs), block(inputs)], 1))


def run_in_new_process(code, folder):
    """Run `code`, which turns `maps` into `result`."""
    np.save(folder / "maps.npy", MAPS)
    script = f"import numpy\nmaps = numpy.load('maps.npy')\n{code}\nnumpy.save('out.npy', result)"
    subprocess.run([sys.executable, "-c", script], cwd=folder, check=True)
    return np.load(folder / "out.npy")


def test_keras_file_loads_in_a_new_process(model, tmp_path):
    model.save(tmp_path / "model.keras")
    code = "import keras, keras_cooc\nresult = keras.saving.load_model('model.keras')(maps)"
    np.testing.assert_allclose(run_in_new_process(code, tmp_path), model(MAPS), atol=1e-6)


def test_export_needs_neither_xla_nor_this_package(model, tmp_path):
    model.export(tmp_path / "export", verbose=False)
    saved = (tmp_path / "export" / "saved_model.pb").read_bytes()
    assert b"BatchMatMul" in saved
    assert b"_XlaMustCompile" not in saved and b"PyFunc" not in saved
    code = "import tensorflow as tf\nm = tf.saved_model.load('export')\nresult = m.serve(maps)"
    np.testing.assert_allclose(run_in_new_process(code, tmp_path), model(MAPS), atol=1e-5)


@pytest.mark.parametrize("layer", [CoOccurrence, CoOccurrenceBlock])
def test_another_backend_is_refused(layer, monkeypatch):
    monkeypatch.setattr(keras.backend, "backend", lambda: "torch")
    with pytest.raises(SettingsError, match=r"'torch'.*KERAS_BACKEND=tensorflow"):
        layer()


@pytest.mark.parametrize(
    "setting", [{"max_offset": -1}, {"max_offset": 1.5}, {"data_format": "NHWC"}], ids=str
)
def test_impossible_settings_are_named(setting):
    with pytest.raises(SettingsError, match=next(iter(setting))):
        CoOccurrence(**setting)


@pytest.mark.parametrize(
    ("shape", "message"), [((5, 3), "rank 4"), ((5, 5, None), "known number of channels")]
)
def test_wrong_shapes_are_named(shape, message):
    with pytest.raises(ValueError, match=message):
        CoOccurrence()(keras.Input(shape))


def across(first, second, max_offset):
    """Try every offset in float64, and leave the gradient to autodiff."""
    _, height, width, _ = first.shape
    reach = [
        side - 1 if max_offset is None else min(side - 1, max_offset) for side in (height, width)
    ]
    padded = tf.pad(second, [(0, 0), (height, height), (width, width), (0, 0)])
    responses = [
        tf.einsum(
            "byxi,byxj->bij", first, padded[:, height + dy :, width + dx :][:, :height, :width]
        )
        for dy in range(-reach[0], reach[0] + 1)
        for dx in range(-reach[1], reach[1] + 1)
    ]
    return tf.reshape(tf.reduce_max(responses, 0), [len(first), -1])


@pytest.mark.parametrize("max_offset", [0, 1, 2, 3, 4, 5, 6, None])
@pytest.mark.parametrize(("size", "n", "m"), [((5, 7), 3, 4), ((1, 3), 2, 1), ((12, 11), 1, 3)])
def test_two_sets_of_maps_match_brute_force_in_values_and_gradients(size, n, m, max_offset):
    random = np.random.default_rng(0)
    sets = [tf.constant(random.normal(size=(2, *size, count))) for count in (n, m)]
    upstream = tf.constant(random.normal(size=(2, n * m)))
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(sets)
        ours = tf.cast(CoOccurrence(max_offset)(sets), tf.float64)
        expected = across(*sets, max_offset)
    np.testing.assert_allclose(ours, expected, atol=1e-4)
    gradients = (tape.gradient(values, sets, upstream) for values in (ours, expected))
    for actual, wanted in zip(*gradients, strict=True):
        np.testing.assert_allclose(actual, wanted, atol=1e-4)


@pytest.mark.parametrize("max_offset", [0, None])
def test_two_sets_of_maps_in_a_saved_model_with_channels_first(max_offset, tmp_path):
    inputs = [keras.Input((count, None, None)) for count in (1, 2)]
    model = keras.Model(inputs, CoOccurrence(max_offset, "channels_first")(inputs))
    assert model.output.shape == (None, 2)
    model.save(tmp_path / "model.keras")
    sets = np.split(MAPS, [1], axis=3)
    values = keras.saving.load_model(tmp_path / "model.keras").predict(
        [maps.transpose(0, 3, 1, 2) for maps in sets], verbose=0
    )
    np.testing.assert_allclose(values, across(*sets, max_offset), atol=1e-4)


@pytest.mark.parametrize(
    ("sets", "message"), [([MAPS, MAPS[:, 1:]], "same batch size, height"), ([MAPS] * 3, "or two")]
)
def test_sets_of_maps_that_cannot_be_paired_are_refused(sets, message):
    with pytest.raises(ValueError, match=message):
        CoOccurrence()(sets)
