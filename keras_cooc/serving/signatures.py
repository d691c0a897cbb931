"""What a server can be asked, and the requests that warm it up."""

from collections.abc import Iterator

import keras
import tensorflow as tf
from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog

from keras_cooc import pixels
from keras_cooc.features.engine import precision
from keras_cooc.model.classifier import Classifier
from keras_cooc.serving.reading import read_files

Tensors = dict[str, tf.Tensor]

FILES = tf.TensorSpec([None], tf.string, name="image_bytes")
PIXELS = tf.TensorSpec([None, None, None, 3], tf.uint8, name="pixels")
INPUTS = {
    "serving_default": FILES,
    "embed": FILES,
    "predict_pixels": PIXELS,
    "embed_pixels": PIXELS,
}


def archive(classifier: Classifier, top: int) -> keras.export.ExportArchive:
    """Return the signatures of `INPUTS`, ready to be written."""
    side, model = classifier.side, classifier.model

    # As functions of their own, the two large parts are traced and stored once.
    @tf.function(input_signature=[tf.TensorSpec(model.input.shape)], autograph=False)
    def look(squares: tf.Tensor) -> Tensors:
        with precision(classifier.backbone, "float32"):
            outputs = model(squares)
        names = ("probabilities", "doubtful", "unknown", "embedding")
        return {name: outputs[name] for name in names}

    @tf.function(input_signature=[FILES], autograph=False)
    def read(files: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return read_files(files, side)

    def predict(squares: tf.Tensor) -> Tensors:
        outputs = look(squares)
        best, classes = tf.math.top_k(outputs["probabilities"], min(top, len(classifier.classes)))
        labels = tf.gather(tf.constant(classifier.classes), classes)
        doubtful = outputs["doubtful"] > 0
        reason = tf.where(outputs["unknown"] > 0, "unknown", tf.where(doubtful, "ambiguous", ""))
        return {"labels": labels, "probabilities": best, "doubtful": doubtful, "reason": reason}

    def predict_files(files: tf.Tensor) -> Tensors:
        squares, errors = read(files)
        answers, failed = predict(squares), errors != ""
        return {
            "labels": tf.where(failed[:, None], "", answers["labels"]),
            "probabilities": tf.where(failed[:, None], 0.0, answers["probabilities"]),
            "doubtful": failed | answers["doubtful"],
            "reason": tf.where(failed, "", answers["reason"]),
            "error": errors,
        }

    def embed_files(files: tf.Tensor) -> Tensors:
        squares, errors = read(files)
        embeddings = tf.where(errors[:, None] != "", 0.0, look(squares)["embedding"])
        return {"embedding": embeddings, "error": errors}

    functions = {
        "serving_default": predict_files,
        "embed": embed_files,
        "predict_pixels": lambda photos: predict(pixels.resize(photos, side)),
        "embed_pixels": lambda photos: {
            "embedding": look(pixels.resize(photos, side))["embedding"]
        },
    }
    result = keras.export.ExportArchive()
    for name, spec in INPUTS.items():
        result.add_endpoint(name, functions[name], [spec])
    return result


def warm_up_requests() -> Iterator[PredictionLog]:
    """Yield a request for each signature: a server optimises its graph when it is first asked."""
    photo = tf.fill([48, 64, 3], tf.constant(128, tf.uint8))
    examples = {FILES.name: tf.io.encode_jpeg(photo)[None], PIXELS.name: photo[None]}
    for name, spec in INPUTS.items():
        log = PredictionLog()
        request = log.predict_log.request
        request.model_spec.signature_name = name
        request.inputs[spec.name].CopyFrom(tf.make_tensor_proto(examples[spec.name].numpy()))
        yield log
