"""Hold the export to `predict`'s answers, and time it beside the bare backbone.

    python benchmarks/serving.py MODEL CUB_FOLDER [AS_SAVED_FOLDER]

AS_SAVED_FOLDER holds a photo saved in many formats; without it, only the times are taken. Exports
run in a session, as a server runs them. The baseline is the backbone alone, exported at each size
that the model looks at. It is given ready pixels, while the export's time includes decoding and
resizing the files.
"""

import argparse
import statistics
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from PIL import Image

import keras_cooc
from keras_cooc import backbones, data, pixels
from keras_cooc.features import engine
from keras_cooc.system.parallel import batched

ROUNDS = {1: 16, 16: 3}  # for each batch size


def serve(folder):
    """Return a function that runs the default signature of an export."""
    session = tf.compat.v1.Session(graph=tf.Graph())
    with session.graph.as_default():
        graph = tf.compat.v1.saved_model.load(session, ["serve"], str(folder))
    signature = graph.signature_def["serving_default"]
    [feed] = signature.inputs.values()
    outputs = {name: tensor.name for name, tensor in signature.outputs.items()}
    return lambda batch: session.run(outputs, {feed.name: batch})


def compare(title, model, served, paths):
    same_class, same_flag, gaps = [], [], []
    predictions = iter(model.predict(paths, top=len(model.classes)))
    for batch in batched(paths, 8):
        answers = served([Path(path).read_bytes() for path in batch])
        assert not any(answers["error"]), answers["error"]
        rows = zip(answers["labels"], answers["probabilities"], answers["doubtful"], strict=True)
        for labels, probabilities, doubtful in rows:
            labels, prediction = [label.decode() for label in labels], next(predictions)
            expected = dict(zip(prediction.labels, prediction.probabilities, strict=True))
            same_class.append(labels[0] == prediction.labels[0])
            same_flag.append(doubtful == prediction.doubtful)
            gaps.append(np.abs(probabilities - [expected[label] for label in labels]).max())
    print(
        f"{title} (predict in {engine.fast_policy()}): of {len(paths)}, same class "
        f"{sum(same_class)}, same flag {sum(same_flag)}; probabilities differ by at most "
        f"{max(gaps):.2g}, median {np.median(gaps):.2g}"
    )


def agreement(model, served, photos, as_saved, scratch):
    compare("Test photos", model, served, photos)
    formats = ("JPEG", "PNG", "GIF", "BMP")
    files = [path for path in sorted(as_saved.iterdir()) if Image.open(path).format in formats]
    compare("One photo, saved many ways", model, served, files)

    large, exif = scratch / "large.jpg", Image.Exif()
    exif[0x0112] = 6
    Image.open(photos[0]).resize((4000, 3000)).rotate(90, expand=True).save(large, exif=exif)
    compare("A 12-megapixel JPEG on its side", model, served, [large])


def bare_backbone(view, side, folder):
    network = backbones.build(replace(view, image_size=side, glance=0)).model(["pooled"])
    archive = keras.export.ExportArchive()
    archive.add_endpoint("serving_default", network.call, [tf.TensorSpec([None, side, side, 3])])
    archive.write_out(str(folder), verbose=False)
    return serve(folder)


def speed(model, served, photos, scratch):
    view = model.record.settings.view
    photos = photos[:: len(photos) // max(ROUNDS)][: max(ROUNDS)]
    runs = {"export": (served, [Path(path).read_bytes() for path in photos])}
    for side in filter(None, (view.glance, view.image_size)):
        squares = np.stack([pixels.load(path, side) for path in photos])
        runs[f"bare at {side}"] = bare_backbone(view, side, scratch / f"bare-{side}"), squares

    for batch, rounds in ROUNDS.items():
        times = {name: [] for name in runs}
        for turn in range(rounds + 1):  # taking turns spreads the machine's noise over all
            start = turn * batch % len(photos)
            for name, (run, inputs) in runs.items():
                began = time.perf_counter()
                run(inputs[start : start + batch])
                times[name].append(1000 * (time.perf_counter() - began) / batch)
        ours, *bare = medians = [statistics.median(each[1:]) for each in times.values()]
        parts = ", ".join(f"{name} {ms:.1f}" for name, ms in zip(runs, medians, strict=True))
        print(f"Batch {batch}, ms a photo: {parts}; ratio {ours / sum(bare):.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", type=Path)
    parser.add_argument("cub", type=Path)
    parser.add_argument("as_saved", type=Path, nargs="?")
    arguments = parser.parse_args()

    model = keras_cooc.load(arguments.model)
    photos = [example.path for example in data.load("cub", arguments.cub).split("test")]
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        served = serve(keras_cooc.export(model, scratch / "export").folder)
        if arguments.as_saved:
            agreement(model, served, photos, arguments.as_saved, scratch)
        speed(model, served, photos, scratch)


if __name__ == "__main__":
    main()
