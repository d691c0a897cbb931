"""The printed commands and the documented clients, against stand-ins for the server."""

import base64
import csv
import json
import re
import shutil
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import grpc
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from tensorflow_serving.apis import predict_pb2, prediction_service_pb2_grpc

from keras_cooc.serving import Export

needs_shell = pytest.mark.skipif(
    not (shutil.which("sh") and shutil.which("curl")), reason="needs sh and curl"
)


@pytest.fixture(autouse=True)
def _no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture(scope="module")
def documented():
    page = (Path(__file__).parents[2] / "docs" / "serving.md").read_text(encoding="utf-8")
    names = {}
    for block in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(block, names)
    return names


@pytest.fixture(scope="module")
def rest(served):
    """The address of a server that speaks the row format of TF Serving's REST API."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            assert re.fullmatch(r"/v1/models/[\w-]+:predict", self.path)
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            files = [base64.b64decode(each["b64"], validate=True) for each in request["instances"]]
            columns = {name: x.tolist() for name, x in served(image_bytes=files).items()}
            rows = [{name: x[row] for name, x in columns.items()} for row in range(len(files))]
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"predictions": rows}, default=bytes.decode).encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def assert_same(answer, prediction):
    assert (answer["labels"], answer["error"]) == (prediction.labels, "")
    np.testing.assert_allclose(answer["probabilities"], prediction.probabilities, atol=1e-3)


@pytest.mark.parametrize("name", ["a.jpg", "a.webp", "a.heic", "a.avif", "a.tif", "grey.tif"])
def test_the_rest_client_converts(documented, rest, tiny_classifier, test_photos, tmp_path, name):
    photo, exif = Image.open(test_photos[0]), Image.Exif()
    if name == "grey.tif":
        photo = Image.fromarray(np.asarray(photo.convert("L"), np.uint16) * 257)
    exif[0x0112] = 6
    photo.save(tmp_path / name, exif=exif.tobytes())
    answer = documented["classify"](tmp_path / name, f"http://{rest}/v1/models/classifier:predict")
    assert_same(answer, *tiny_classifier.predict(tmp_path / name))


def test_the_grpc_client(documented, served, tiny_classifier, test_photos):
    class Service(prediction_service_pb2_grpc.PredictionServiceServicer):
        def Predict(self, request, context):
            answers = served(**{name: tf.make_ndarray(x) for name, x in request.inputs.items()})
            outputs = {name: tf.make_tensor_proto(x) for name, x in answers.items()}
            return predict_pb2.PredictResponse(outputs=outputs)

    server = grpc.server(ThreadPoolExecutor(1))
    prediction_service_pb2_grpc.add_PredictionServiceServicer_to_server(Service(), server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        answers = documented["classify_many"](test_photos, f"127.0.0.1:{port}")
    finally:
        server.stop(None)
    expected = [each.labels for each in tiny_classifier.predict(test_photos)]
    assert answers["labels"].astype(str).tolist() == expected


def run(script, folder):
    done = subprocess.run(["sh", "-c", script], cwd=folder, capture_output=True, check=True)
    return done.stdout.decode()


@needs_shell
@pytest.mark.parametrize("source", ["export", "README"])
def test_the_printed_request(source, tiny_export, rest, tiny_classifier, test_photos, tmp_path):
    shutil.copy(test_photos[0], tmp_path / "photo.jpg")
    readme = (Path(__file__).parents[2] / "README.md").read_text(encoding="utf-8")
    text = readme if source == "README" else tiny_export.instructions
    command = re.search(r"printf .*\n.*", text)[0]
    assert command.count("localhost:8501") == 1
    [answer] = json.loads(run(command.replace("localhost:8501", rest), tmp_path))["predictions"]
    assert_same(answer, *tiny_classifier.predict(test_photos[0]))


@needs_shell
@pytest.mark.parametrize("name", ["birds", "it's $(echo x) `echo y`", 'a,b="c":d', "鳥"])
def test_any_folder_name_reaches_docker_as_text(tmp_path, name):
    command = Export(tmp_path / name / "1").instructions.split("\n\n")[1]
    arguments = run(f"docker() {{ printf '%s\\n' \"$@\"; }}\n{command}", tmp_path).splitlines()
    [mount] = csv.reader([arguments[arguments.index("--mount") + 1]])
    model = re.fullmatch(r"MODEL_NAME=([A-Za-z0-9_-]+)", arguments[arguments.index("-e") + 1])[1]
    source = (tmp_path / name).resolve()
    assert mount == ["type=bind", f"source={source}", f"target=/models/{model}", "readonly"]
