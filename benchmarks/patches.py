"""Measure the patch pipeline.

    python benchmarks/patches.py defaults DATA [--data-dir DIR]
    python benchmarks/patches.py systems DATA [--data-dir DIR] [--backbone NAME] [--weights SOURCE]
    python benchmarks/patches.py passes DATA [--data-dir DIR]

`defaults` fits gmm and isv as the command does. `systems` fits the paper's five on one pass of the
backbone. `passes` compares the shared pass with each patch through resnet18, on some of DATA's
photos; a second run finds their features in the cache, and spends its time on the timing alone.
"""

import argparse
import time
from collections import Counter
from dataclasses import replace

import numpy as np
import tensorflow as tf
from bench import Bench

import keras_cooc
from keras_cooc import data, pixels
from keras_cooc.data import partition
from keras_cooc.features.engine import BATCH, MANY_PHOTOS, Engine
from keras_cooc.settings import resolve

SYSTEMS = ("svm-cnn", "svm-ldcnn", "gmm-pca-cnn", "gmm-ldcnn", "gmm-ldcnn-xy")
PASSES = {
    "method": "isv",
    "backbone": "resnet18",
    "image_size": 224,
    "patch_size": 64,
    "salient": 1,
}
PHOTOS_A_CLASS = 15  # in each split, for `passes`


def kept(settings):
    if settings.method == "linear":
        return ""
    return f"{settings.patches.patch_size[0]} px, {settings.patches.components[0]} components"


def defaults(listing):
    for method in ("gmm", "isv"):
        record = keras_cooc.fit(listing, method).record
        top1, linear = record.figures["top1"], record.figures["linear_top1"]
        print(f"{method}: {top1:.1%} ({kept(record.settings)}); linear baseline {linear:.1%}")


def systems(listing, **view):
    photos = partition.for_fit(listing)
    bench = Bench(resolve(SYSTEMS[-1], **view), photos.train + photos.test)
    for preset in SYSTEMS:
        for method in ["linear"] if preset.startswith("svm") else ["gmm", "isv"]:
            readout, settings = bench.fit(resolve(preset, method=method, **view), photos.train)
            top1 = bench.accuracy(readout, photos.test)
            print(f"{preset:13} {method:6} {top1:6.1%}  {kept(settings)}", flush=True)


def passes(listing):
    seen, some = Counter(), []
    for example in listing.examples:
        seen[example.label, example.split] += 1
        if seen[example.label, example.split] <= PHOTOS_A_CLASS:
            some.append(example)
    squares = np.stack([pixels.load(example, PASSES["image_size"]) for example in some[:BATCH]])

    seconds = {}
    for name, each_patch, repeats in (("shared pass", False, 30), ("each patch", True, 3)):
        listed = replace(listing, examples=tuple(some))
        model = keras_cooc.fit(listed, each_patch=each_patch, **PASSES)
        seconds[name] = time_a_photo(model, squares, repeats)
        figures = model.record.figures
        print(
            f"{name}: {1000 * seconds[name]:.1f} ms a photo for "
            f"{model.model.output['descriptors'].shape[1]} patches; "
            f"{figures['top1']:.1%} on {figures['images']} photos"
        )
    print(f"The shared pass is {seconds['each patch'] / seconds['shared pass']:.1f}× faster.")


def time_a_photo(model, squares, repeats):
    """Return the seconds from pixels to class scores, in the precision of a large job."""
    engine, readout = Engine(model.backbone, MANY_PHOTOS), tf.function(model.readout.model())
    readout(engine(squares))
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        readout(engine(squares))["scores"].numpy()
        times.append(time.perf_counter() - start)
    return np.median(times) / len(squares)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("what", choices=["defaults", "systems", "passes"])
    parser.add_argument("data")
    parser.add_argument("--data-dir")
    parser.add_argument("--backbone", default="vgg16", help="for `systems`")
    parser.add_argument("--weights", help="for `systems`")
    arguments = parser.parse_args()
    listing = data.load(arguments.data, arguments.data_dir)
    if arguments.what == "systems":
        systems(listing, backbone=arguments.backbone, weights=arguments.weights)
    else:
        {"defaults": defaults, "passes": passes}[arguments.what](listing)


if __name__ == "__main__":
    main()
