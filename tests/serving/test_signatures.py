"""TF Serving's rules, from its api_rest.md, batching_session.cc and warm-up guide."""

import re
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import text_format
from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog
from tensorflow_serving.config.model_server_config_pb2 import ModelServerConfig

from keras_cooc.data import read_photo

SAVED_MODELS = Path(__file__).parents[2] / "saved_models"
JSON_TYPES = "bool string int8 uint8 int16 int32 uint32 int64 uint64 float32 float64"


@pytest.fixture(scope="module")
def inputs(test_photos):
    files = [path.read_bytes() for path in test_photos]
    return {
        "image_bytes": np.array([files[0], files[1][:-200], *files[1:], b""], object),
        "pixels": np.stack([read_photo(path)[:90, :120] for path in test_photos]),
    }


def test_the_default_signature_is_the_documented_one(served):
    signature = served.signatures["serving_default"]
    assert set(signature.inputs) == {"image_bytes"}
    assert set(signature.outputs) == {"labels", "probabilities", "doubtful", "reason", "error"}
    assert set(served.signatures) == {"serving_default", "embed", "predict_pixels", "embed_pixels"}


def test_rest_can_carry_every_tensor(served):
    for signature in served.signatures.values():
        assert signature.method_name == "tensorflow/serving/predict"
        assert len(signature.inputs) == 1  # or else an instance would have to name its inputs
        for tensor in (*signature.inputs.values(), *signature.outputs.values()):
            assert tf.as_dtype(tensor.dtype).name in JSON_TYPES.split()
            assert tensor.tensor_shape.dim[0].size == -1
        assert not any(name.endswith("_bytes") for name in signature.outputs)  # sent as base64


def test_a_merged_batch_splits_into_each_requests_own_answer(served, inputs):
    for name, signature in served.signatures.items():
        [key] = signature.inputs
        merged = served(name, **{key: inputs[key]})
        alone = [served(name, **{key: row}) for row in np.split(inputs[key], len(inputs[key]))]
        for output, values in merged.items():
            expected = np.concatenate([answer[output] for answer in alone])
            assert values.shape == expected.shape
            if values.dtype.kind == "f":
                np.testing.assert_allclose(values, expected, atol=1e-4, equal_nan=False)
            else:
                np.testing.assert_array_equal(values, expected)


def test_a_bad_file_gets_an_error_and_no_answer(served, inputs):
    answers = served(image_bytes=inputs["image_bytes"])
    failed = answers["error"] != b""
    assert failed.tolist() == [False, True, False, False, True]
    assert (answers["labels"][failed] == b"").all()
    assert not answers["probabilities"][failed].any()
    assert answers["doubtful"][failed].all()
    embedded = served("embed", image_bytes=inputs["image_bytes"])
    np.testing.assert_array_equal(embedded["error"], answers["error"])
    np.testing.assert_array_equal(embedded["embedding"].any(axis=1), ~failed)


def test_the_other_signatures_agree_with_the_classifier(
    served, tiny_classifier, inputs, test_photos
):
    embedded = served("embed", image_bytes=[path.read_bytes() for path in test_photos])
    np.testing.assert_allclose(embedded["embedding"], tiny_classifier.embed(test_photos), atol=1e-4)
    photos = inputs["pixels"]
    embedded = served("embed_pixels", pixels=photos)
    np.testing.assert_allclose(embedded["embedding"], tiny_classifier.embed(photos), atol=1e-4)
    expected = [each.probabilities for each in tiny_classifier.predict(photos)]
    answers = served("predict_pixels", pixels=photos)
    np.testing.assert_allclose(answers["probabilities"], expected, atol=1e-3)


def test_warm_up_replays_every_signature(served, tiny_export):
    file = tiny_export.folder / "assets.extra" / "tf_serving_warmup_requests"
    records = tf.data.TFRecordDataset(str(file)).as_numpy_iterator()
    requests = [PredictionLog.FromString(record).predict_log.request for record in records]
    assert sorted(each.model_spec.signature_name for each in requests) == sorted(served.signatures)
    for request in requests:
        feeds = {name: tf.make_ndarray(tensor) for name, tensor in request.inputs.items()}
        answers = served(request.model_spec.signature_name, **feeds)
        assert not any(answers.get("error", []))


def test_the_configuration_files_parse():
    config = text_format.Parse((SAVED_MODELS / "models.config").read_text(), ModelServerConfig())
    [model] = config.model_config_list.config
    assert (model.base_path, model.model_platform) == (f"/models/{model.name}", "tensorflow")
    assert f"--out saved_models/{model.name}\n" in (SAVED_MODELS / "README.md").read_text()

    # The package does not ship the BatchingParameters message. These are its Int64Value fields.
    field = "max_batch_size|batch_timeout_micros|max_enqueued_batches|num_batch_threads"
    text = (SAVED_MODELS / "batching.config").read_text()
    assert re.fullmatch(rf"(#.*\n|({field}) {{ value: \d+ }}\n)+", text)
