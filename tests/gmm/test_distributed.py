"""The UBM under tf.distribute, which needs new processes. Run as a script, this is one of them."""

import json
import os
import socket
import subprocess
import sys
from contextlib import ExitStack

import numpy as np

# Five chunks on one worker, and three and two on two, so that some replicas run out first.
IMAGES = np.random.default_rng(0).normal(size=(7, 5200, 3)) + np.arange(7)[:, None, None]


class Noting:
    def __init__(self):
        self.reads = set()

    def __len__(self):
        return len(IMAGES)

    def __getitem__(self, index):
        self.reads.add(index)
        return IMAGES[index]


def fit(X, seed):
    from keras_cooc.gmm import UBM

    return UBM(3, max_iter=3, tol=0, random_state=seed).fit(X)


def work():
    # A new process is also the place to see that the kernels import without scikit-learn. It is
    # hidden, and not looked for afterwards, because Keras imports it whenever it can.
    sys.modules["sklearn"] = None
    import tensorflow as tf

    import keras_cooc.gmm.scoring  # noqa: F401

    del sys.modules["sklearn"]

    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_visible_devices([], "GPU")
    if "TF_CONFIG" in os.environ:
        strategy = tf.distribute.MultiWorkerMirroredStrategy()
        seed = strategy.cluster_resolver.task_id
    else:
        tf.config.set_logical_device_configuration(
            cpu, [tf.config.LogicalDeviceConfiguration()] * 2
        )
        strategy, seed = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]), 0

    results, run = [], strategy.run
    strategy.run = lambda *arguments: results.append(run(*arguments)) or results[-1]
    X = Noting()
    with strategy.scope():
        ubm = fit(IMAGES, seed)
        score = ubm.score(X)
    counts = [
        sums[:, 0].numpy().sum() for sums, _ in strategy.experimental_local_results(results[-1])
    ]
    report = {"means": ubm.means_.tolist(), "score": score, "reads": sorted(X.reads)}
    json.dump(report | {"counts": counts}, sys.stdout)


def launch(*settings):
    """Run a process for each environment, and check each against one device."""
    with ExitStack() as stack:
        processes = []
        for setting in settings:
            command, environment = [sys.executable, __file__], os.environ | setting
            process = subprocess.Popen(command, env=environment, stdout=subprocess.PIPE)
            processes.append(stack.enter_context(process))
            stack.callback(process.kill)
        reports = [json.loads(process.communicate(timeout=180)[0]) for process in processes]
    alone = fit(IMAGES, seed=0)
    for report in reports:
        np.testing.assert_allclose(report["means"], alone.means_, atol=1e-10)
        np.testing.assert_allclose(report["score"], alone.score(IMAGES), atol=1e-10)
    return reports


def test_two_logical_devices_share_the_descriptors():
    (report,) = launch({})
    np.testing.assert_allclose(report["counts"], [7 * 5200 - 2 * 8192, 2 * 8192])


def test_two_workers_read_their_own_images_and_adopt_the_first_ones_start():
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        cluster = {"worker": [f"127.0.0.1:{port.getsockname()[1]}" for port in (a, b)]}
    configs = [{"cluster": cluster, "task": {"type": "worker", "index": i}} for i in (0, 1)]
    first, second = launch(*({"TF_CONFIG": json.dumps(config)} for config in configs))
    # Both look at image 0, to see what form X has.
    assert (first["reads"], second["reads"]) == ([0, 2, 4, 6], [0, 1, 3, 5])


if __name__ == "__main__":
    work()
