import hashlib
import json
import logging
import time

import pytest
from huggingface_hub import constants, file_download

from keras_cooc import backbones
from keras_cooc.backbones import hub
from keras_cooc.errors import ModelError
from keras_cooc.settings import BACKBONES, resolve
from keras_cooc.settings.backbones import REVISIONS
from tests.loopback import serve

WEIGHTS = bytes(range(256)) * 100_000
REFUSALS = {"gated": (401, "GatedRepo"), "mistyped": (404, "RepoNotFound")}


def answer(path):
    _, _, model, _, _, name = path.split("/")
    if model in REFUSALS:
        return REFUSALS[model][0], {"X-Error-Code": REFUSALS[model][1]}, b""
    content = WEIGHTS if name.endswith("tensors") else json.dumps({"model_type": "beit"}).encode()
    return 200, {"ETag": hashlib.sha256(content).hexdigest(), "X-Repo-Commit": "a" * 40}, content


@pytest.fixture
def server(tmp_path, monkeypatch):
    with serve(answer) as server:
        template = server.url + "/{repo_id}/resolve/{revision}/{filename}"
        for module in (constants, file_download):  # older clients keep a copy
            monkeypatch.setattr(module, "HUGGINGFACE_CO_URL_TEMPLATE", template, raising=False)
        assert file_download.hf_hub_url("a/b", "c").startswith(server.url)
        monkeypatch.setattr(constants, "ENDPOINT", server.url)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setattr(constants, "HF_HUB_DOWNLOAD_TIMEOUT", 0.5)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield server


@pytest.mark.parametrize("fault", ["stall", "cut"])
def test_weights_are_pinned_and_go_on_from_where_they_broke(server, fault, caplog):
    server.faults = [fault]
    with caplog.at_level(logging.DEBUG, "keras_cooc.system.progress"):
        file = hub.fetch("facebook/dinov2-small", "model.safetensors", large=True)
    assert file.read_bytes() == WEIGHTS
    (path, first), (_, second) = server.requests
    assert REVISIONS["facebook/dinov2-small"] in path and first == 0 and second > 10**7
    assert "(MB): 25 of 25" in caplog.text
    if fault == "stall":  # which lasts long enough to be seen
        assert "(MB): 10 of 25" in caplog.text


@pytest.mark.parametrize(
    ("model", "cause"),
    [("gated", "it is gated"), ("mistyped", "no such model"), ("other", "it is a beit network")],
)
def test_a_refusal_keeps_its_cause_and_fetches_no_weights(server, model, cause):
    with pytest.raises(ModelError, match=cause) as refusal:
        backbones.build(resolve(weights=f"hf://someone/{model}").view)
    assert "connection" not in str(refusal.value)
    assert not [path for path, _ in server.requests if path.endswith("tensors")]


def test_every_source_that_has_been_run_is_pinned():
    sources = {x[5:] for row in BACKBONES.values() for x in row.sources if x.startswith("hf://")}
    assert sources - REVISIONS.keys() == {"timm/resnet152.a1_in1k"}


def test_only_an_unreachable_hub_is_blamed_on_the_connection(server, monkeypatch):
    monkeypatch.setattr(time, "sleep", lambda _: None)  # between the client's retries
    server.shutdown()
    server.server_close()
    with pytest.raises(ModelError, match=r"cannot be reached.*Check the connection.*--weights"):
        backbones.build(resolve().view)
