import json
import signal
import threading
import time

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_cooc
from keras_cooc.distribute import devices, strategies
from keras_cooc.errors import DeviceError
from keras_cooc.features import engine
from keras_cooc.methods import stages
from tests.gpu_kernels import ops_without_gpu_kernel

STAGES = {"filters": 8, "epochs": 1, "tune_epochs": 1, "batch_size": 4}
NETWORKS = {
    "resnet": {"backbone": "resnet18", "image_size": 64, "max_offset": None, "smoothing": 0.5},
    "dinov2": {"image_size": 56, "glance": 0},
}


class Enough(Exception):
    pass


def out_of_memory(*_):
    raise tf.errors.ResourceExhaustedError(None, None, "OOM when allocating tensor")


@pytest.mark.parametrize("network", NETWORKS)
def test_both_stages_steps_have_gpu_kernels_and_compile_under_xla(
    network, tiny_photos, monkeypatch
):
    def three_steps(step, variables, batch):
        start = [variable.numpy() for variable in variables]
        losses = [float(step(*batch)) for _ in range(3)]
        for variable, value in zip(variables, start, strict=True):
            variable.assign(value)
        return np.array(losses)

    def examine(self, step, names, epoch, description):
        graph = step.get_concrete_function()
        assert ops_without_gpu_kernel(graph) == []
        batch = self.features.read(self.train_rows[::4], names), self.labels[self.train_rows[::4]]
        plain = three_steps(step, graph.variables, batch)
        compiled = tf.function(step.python_function, autograph=False, jit_compile=True)
        xla = three_steps(compiled, graph.variables, batch)
        assert plain[-1] < 0.95 * plain[0]
        np.testing.assert_allclose(xla, plain, rtol=0.02)
        if "two" in description:
            assert "DT_BFLOAT16" in str([op.node_def for op in graph.graph.get_operations()])
            raise Enough
        return plain[0]

    monkeypatch.setattr(stages, "fast_policy", lambda: "mixed_bfloat16")
    monkeypatch.setattr(stages.Trainer, "_epoch", examine)
    with pytest.raises(Enough):
        keras_cooc.fit(tiny_photos, **STAGES, **NETWORKS[network])


def test_a_step_that_does_not_fit_names_a_smaller_batch(tiny_photos, monkeypatch):
    monkeypatch.setattr(stages.Trainer, "_step", lambda *_: out_of_memory)
    with pytest.raises(DeviceError, match=r"on 4 photos does not fit.* --batch-size 2,"):
        keras_cooc.fit(tiny_photos, **STAGES, **NETWORKS["resnet"])


def test_the_backbone_takes_as_many_photos_as_fit(caplog):
    square = keras.Input((2, 2, 3))
    network = keras.Model(square, {"map": keras.layers.Dense(4)(square)})
    squares = np.random.default_rng(0).random((7, 2, 2, 3), np.float32)
    short = engine.Engine(network, 50)
    function, room, short._at_once = short._function, 2, engine.BATCH
    short._function = lambda x, weights: (
        function(x, weights) if len(x) <= room else out_of_memory(x)
    )
    for _ in range(2):
        np.testing.assert_allclose(short(squares)["map"], network(squares)["map"], atol=1e-6)
    assert [record.args for record in caplog.records if record.name == engine.__name__] == [
        (4,),
        (2,),
    ]

    room = 0
    with pytest.raises(DeviceError, match=r"Not even one photo.*--image-size"):
        short(squares)


@pytest.fixture
def growth(monkeypatch):
    """The memory growth of two make-believe GPUs."""
    growth = {"first": None, "second": None}
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: list(growth))
    monkeypatch.setattr(tf.config, "get_logical_device_configuration", lambda gpu: None)
    monkeypatch.setattr(tf.config.experimental, "get_memory_growth", growth.get)
    monkeypatch.setattr(tf.config.experimental, "set_memory_growth", growth.__setitem__)
    return growth


@pytest.mark.parametrize("verb", [keras_cooc.fit, keras_cooc.load])
def test_the_library_leaves_the_growth_of_memory_to_its_caller(verb, growth, tmp_path):
    with pytest.raises(keras_cooc.CoocError):
        verb(tmp_path / "absent")
    assert growth == {"first": None, "second": None}
    devices.grow_memory()
    assert growth == {"first": True, "second": True}


def test_the_users_own_choice_of_growth_stands(growth):
    growth["second"] = False
    devices.grow_memory()
    assert growth == {"first": None, "second": False}


def config(cluster, index=0):
    return json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})


@pytest.mark.parametrize("text", ["{}", config({"worker": ["127.0.0.1:0"]})])
def test_a_cluster_of_one_is_no_cluster(text, monkeypatch):
    monkeypatch.setenv("TF_CONFIG", text)
    assert strategies.distribute(lambda found: found.workers) == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{cluster", "does not name a cluster"),
        (config({"worker": ["127.0.0.1:0"] * 2}, index=2), "does not name a cluster"),
        (config({"worker": ["127.0.0.1:0"], "ps": ["127.0.0.1:0"]}), "not ps"),
        (config({"worker": ["127.0.0.1:0"] * 2}), "too late to join"),
    ],
)
def test_a_cluster_that_cannot_be_joined_is_refused(text, message, monkeypatch):
    tf.ones(1)
    monkeypatch.setenv("TF_CONFIG", text)
    with pytest.raises(DeviceError, match=message):
        keras_cooc.fit("demo")


def test_ctrl_c_stops_the_work_inside_a_scope(request):
    # A process that a shell starts in the background inherits an ignored SIGINT.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    stopped = threading.Event()

    def work(found):
        try:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            for _ in range(1000):
                time.sleep(0.01)
        except KeyboardInterrupt:
            stopped.set()

    with tf.distribute.OneDeviceStrategy("CPU:0").scope(), pytest.raises(KeyboardInterrupt):
        strategies.distribute(work)
    assert stopped.wait(10)
