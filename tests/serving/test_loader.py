"""Every method's export, in a process that holds TensorFlow's C library and nothing of ours.

Set KERAS_COOC_TEST_LIBTENSORFLOW to the path of another libtensorflow to try an older server's.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

import keras_cooc
from keras_cooc.settings import METHODS

# Each kind of enrolment builds its own scorer. Each export takes seconds.
CASES = ["default", "combined enrolled", "cooc enrolled", "linear", "gmm", "isv enrolled"]
NEW_CLASS = "Ærfugl, 鳥"


def meta_graph(folder):
    return SavedModel.FromString((folder / "saved_model.pb").read_bytes()).meta_graphs[0]


@pytest.fixture(scope="module")
def photos(test_photos, tmp_path_factory):
    """Photos in each format, one on its side, one of no class, and last a damaged one."""
    folder, exif = tmp_path_factory.mktemp("formats"), Image.Exif()
    exif[0x0112] = 6
    Image.open(test_photos[0]).rotate(90, expand=True).save(folder / "0.jpg", exif=exif)
    Image.open(test_photos[1]).save(folder / "1.gif", transparency=3)
    Image.open(test_photos[2]).quantize().save(folder / "2.bmp")
    Image.new("RGBA", (80, 60), (0, 0, 255, 99)).save(folder / "3.png")
    (folder / "4.jpg").write_bytes((folder / "0.jpg").read_bytes()[:-300])
    return sorted(folder.iterdir())


@pytest.fixture(scope="module")
def exports(dinov2_model, tiny_classifier, tiny_photos, tiny_options, photos, tmp_path_factory):
    """Each case's version folder, and what `predict` says."""
    root = tmp_path_factory.mktemp("methods")
    (root / "new" / NEW_CLASS).mkdir(parents=True)
    shutil.copy(photos[2], root / "new" / NEW_CLASS)
    fitted = {"default": keras_cooc.load(dinov2_model), "cooc": tiny_classifier}
    fitted["combined"] = keras_cooc.fit(tiny_photos, **tiny_options | {"combine": True})
    exports = {}
    for case in CASES:
        method, top = case.split()[0], 2 if case == "default" else 5
        model = fitted.get(method) or keras_cooc.fit(tiny_photos, method, **tiny_options)
        if case.endswith("enrolled"):
            model = keras_cooc.enroll(model, root / "new")
        exports[case] = (
            keras_cooc.export(model, root / case, top).folder,
            model.predict(photos, top),
        )
    return exports


@pytest.fixture(scope="module")
def answers(exports, photos):
    installed = next(Path(tf.__file__).parent.glob("libtensorflow_cc.*"), None)
    library = os.environ.get("KERAS_COOC_TEST_LIBTENSORFLOW", installed)
    if not library:
        pytest.skip("this build of TensorFlow has no C library of its own")
    calls = {}
    for folder, _ in exports.values():
        signature = meta_graph(folder).signature_def["serving_default"]
        calls[str(folder)] = {
            "input": signature.inputs["image_bytes"].name,
            "outputs": {name: tensor.name for name, tensor in signature.outputs.items()},
        }
    command = [sys.executable, Path(__file__).with_name("load_and_run.py"), library, *photos]
    done = subprocess.run(command, input=json.dumps(calls), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]
    return json.loads(done.stdout)


def test_every_method_is_tried():
    assert {case.split()[0] for case in CASES} == {"default", "combined", *METHODS}


@pytest.mark.parametrize("case", CASES)
def test_the_served_answer_is_predicts(exports, answers, case):
    folder, predictions = exports[case]
    served = answers[str(folder)]
    assert [bool(error) for error in served["error"]] == [False] * 4 + [True]
    assert served["doubtful"] == [each.doubtful for each in predictions]
    assert served["reason"] == [each.reason or "" for each in predictions]
    assert served["labels"][:-1] == [each.labels for each in predictions[:-1]]
    expected = [each.probabilities for each in predictions[:-1]]
    np.testing.assert_allclose(served["probabilities"][:-1], expected, atol=2e-3)
    assert (NEW_CLASS in served["labels"][0]) == case.endswith("enrolled")


def test_the_flag_is_raised_for_some_readable_photos_and_not_for_others(answers):
    assert {flag for served in answers.values() for flag in served["doubtful"][:-1]} == {
        True,
        False,
    }


@pytest.mark.parametrize("case", CASES)
def test_the_graph_needs_no_python_no_xla_and_no_half_precision(exports, case):
    graph = meta_graph(exports[case][0]).graph_def
    functions = graph.library.function
    nodes = [*graph.node, *(node for function in functions for node in function.node_def)]
    assert not [node.op for node in nodes if "PyFunc" in node.op or node.op.startswith("Xla")]
    attributes = [item for each in (*nodes, *functions) for item in each.attr.items()]
    assert not any(value.b for name, value in attributes if name == "_XlaMustCompile")
    types = {tf.as_dtype(value.type) for _, value in attributes if value.type}
    assert {each for each in types if each.is_floating} == {tf.float32}
