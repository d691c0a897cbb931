"""`fit` on several devices and workers. Run as a script, this is one of their processes."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_cooc
from keras_cooc import pixels
from keras_cooc.distribute import strategies
from keras_cooc.features import engine
from keras_cooc.methods import stages
from keras_cooc_cli.main import main

VIEW = {"backbone": "resnet18", "image_size": 64}
# Of 15 photos to learn from, two replicas get uneven batches and then a batch of one.
STAGES = {**VIEW, "filters": 8, "epochs": 2, "tune_epochs": 1, "batch_size": 7}
PATCHES = {**VIEW, "method": "gmm", "components": 2, "descriptor_size": 4, "salient": 1.0}


def outcome(model, photos):
    return {
        "history": model.record.history,
        "figures": model.record.figures,
        "scores": [each["scores"].tolist() for each in model.run(photos, ["scores"])],
        "variables": sorted({type(each.value).__name__ for each in model.model.variables}),
    }


def probes():
    return list(np.random.default_rng(0).integers(0, 256, (3, 8, 8, 3), np.uint8))


def on_two_devices():
    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    models = {"stages": keras_cooc.fit("photos", out="model", **STAGES)}
    with tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]).scope():
        models["patches"] = keras_cooc.fit("photos", **PATCHES)
    report = {name: outcome(model, probes()) for name, model in models.items()}
    return report | strategies.distribute(fast_path)


def fast_path(devices):
    """Run a small network as a GPU would, in bfloat16 under XLA."""
    engine.fast_policy, engine.xla_pays = lambda: "mixed_bfloat16", lambda: True
    square = keras.Input((4, 4, 3))
    network = keras.Model(square, {"map": keras.layers.MultiHeadAttention(2, 4)(square, square)})
    squares = np.random.default_rng(0).random((11, 4, 4, 3), np.float32)
    fast = engine.Engine(network, engine.MANY_PHOTOS, devices)
    error = np.abs(fast(squares)["map"] - network(squares)["map"]).max()
    graph = fast._function.get_concrete_function(squares[:8], fast._weights).graph
    places = [op.device[-5:] for op in graph.get_operations() if "PartitionedCall" in op.type]
    return {"error": float(error), "places": places, "xla": fast.xla}


def as_worker(fate):
    """Fit by the command, and then, with the cluster joined already, from Python."""
    opened, loaded, load, run_epoch = set(), [], pixels.load, stages.Trainer._epoch

    def note(event, arguments):
        if event == "open" and "photos/" in str(arguments[0]):
            opened.add(str(arguments[0]).partition("photos/")[2])

    def epoch(self, step, names, number, description):
        Path("read.json").write_text(json.dumps({"opened": sorted(opened), "loaded": loaded}))
        if number == 2 and fate == "killed":
            os.kill(os.getpid(), signal.SIGKILL)
        return run_epoch(self, step, names, number, description)

    sys.addaudithook(note)
    pixels.load = lambda photo, side: loaded.append(1) or load(photo, side)
    stages.Trainer._epoch = epoch
    options = [f"--{name.replace('_', '-')}={value}" for name, value in STAGES.items()]
    try:
        main(["fit", "photos", "--out", "model", *options])
    except SystemExit as end:
        if end.code:
            raise
    report = {"patches": outcome(keras_cooc.fit("photos", **PATCHES), probes())}

    def disagree(devices):
        with pytest.raises(keras_cooc.CoocError) as refusal:
            devices.require_same("their weights", None, [tf.Variable(1.0 + devices.worker)])
        variable = tf.Variable(devices.worker + 3)
        devices.follow_chief([variable])
        return {"refusal": str(refusal.value), "followed": int(variable)}

    return report | strategies.distribute(disagree)


@pytest.fixture(scope="module")
def photos(tiny_photos, tmp_path_factory):
    folder = shutil.copytree(tiny_photos, tmp_path_factory.mktemp("source") / "photos")
    for name in "abc":
        (folder / "test" / "capped-barred" / f"{name}.jpg").write_bytes(b"damaged")
    return folder


@pytest.fixture(scope="module")
def alone(photos):
    fits = {"stages": STAGES, "patches": PATCHES}
    return {name: outcome(keras_cooc.fit(photos, **fits[name]), probes()) for name in fits}


def machine(folder, photos):
    """Return a folder with a copy of the photos, which will also hold a cache and a model."""
    return shutil.copytree(photos, folder / "photos").parent


def launch(*jobs):
    """Run a process for each (machine, role, variables), and return how each ended."""
    with ExitStack() as stack:
        processes = []
        for folder, role, variables in jobs:
            own = {"XDG_CACHE_HOME": str(folder / "cache"), "CUDA_VISIBLE_DEVICES": "-1"}
            out, err = (stack.enter_context((folder / name).open("w")) for name in ("out", "err"))
            process = subprocess.Popen(
                [sys.executable, __file__, role],
                cwd=folder,
                env=os.environ | own | variables,
                stdout=out,
                stderr=err,
            )
            processes.append(stack.enter_context(process))
            stack.callback(process.kill)
        codes = [process.wait(timeout=400) for process in processes]
    return [
        SimpleNamespace(code=code, out=(at / "out").read_text(), err=(at / "err").read_text())
        for code, (at, *_) in zip(codes, jobs, strict=True)
    ]


def launch_cluster(machines, fates):
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        cluster = {"worker": [f"127.0.0.1:{port.getsockname()[1]}" for port in (a, b)]}
    configs = [{"cluster": cluster, "task": {"type": "worker", "index": i}} for i in (0, 1)]
    return launch(
        *zip(machines, fates, [{"TF_CONFIG": json.dumps(c)} for c in configs], strict=True)
    )


def read(folder, name="report.json"):
    return json.loads((folder / name).read_text())


def assert_matches(ours, theirs):
    assert ours["variables"] == ["ResourceVariable"]
    for name in ("top1", "images", "unreadable"):
        assert ours["figures"][name] == theirs["figures"][name]
    assert ours["history"] == [pytest.approx(row, abs=2e-5) for row in theirs["history"]]
    np.testing.assert_allclose(ours["scores"], theirs["scores"], atol=5e-3)


def test_two_logical_devices_match_one(photos, alone, tmp_path):
    (end,) = launch((machine(tmp_path, photos), "devices", {}))
    assert end.code == 0, end.err
    report = read(tmp_path)
    assert_matches(report["stages"], alone["stages"])
    assert_matches(report["patches"], alone["patches"])
    assert report["xla"] and report["places"] == ["CPU:0", "CPU:1"]
    assert 0 < report["error"] < 0.02


def test_two_workers_survive_a_kill_by_a_rerun_and_match_one(photos, alone, tmp_path):
    machines = [machine(tmp_path / name, photos) for name in ("chief", "other")]
    chief, other = launch_cluster(machines, ["spared", "killed"])
    assert (chief.code, other.code) == (1, -signal.SIGKILL), chief.err + other.err
    assert "on the CPU of each of 2 workers, in float32" in " ".join(chief.err.split())
    assert chief.err.splitlines()[-1].startswith("Error: Another worker has stopped")
    assert "Traceback" not in chief.err and not list(tmp_path.glob("*/model"))

    first, second = (read(each, "read.json") for each in machines)
    everything = sorted(str(path.relative_to(photos)) for path in photos.glob("*/*/*"))
    assert sorted(first["opened"] + second["opened"]) == everything
    assert min(len(first["opened"]), len(second["opened"])) >= len(everything) / 3
    assert len(first["loaded"] + second["loaded"]) == 27

    # The killed worker comes back without some of its features, which the chief still has.
    cached = sorted(machines[1].glob("cache/*/features/*/*"))
    assert len(cached) == 27
    for file in cached[:9]:
        file.unlink()
    chief, other = launch_cluster(machines, ["spared", "spared"])
    assert (chief.code, other.code) == (0, 0), chief.err + other.err
    assert "Resuming stage one after epoch 1" in chief.err
    first, second = (read(each, "read.json") for each in machines)
    assert not first["loaded"] and len(second["loaded"]) < 9
    assert all(file.exists() for file in cached)

    assert "Top-1" in chief.out and other.out == ""
    assert list(tmp_path.glob("*/model")) == [machines[0] / "model"]
    assert_matches(outcome(keras_cooc.load(machines[0] / "model"), probes()), alone["stages"])
    for report in map(read, machines):
        assert_matches(report["patches"], alone["patches"])
        assert report["refusal"].startswith("Worker 1 and the chief differ in their weights.")
        assert report["followed"] == 3


if __name__ == "__main__":
    report = on_two_devices() if sys.argv[1] == "devices" else as_worker(sys.argv[1])
    Path("report.json").write_text(json.dumps(report))
