"""Measure how far bfloat16 moves a probability: between two jobs, and from float32 as exported.

    python benchmarks/agreement.py MODEL FOLDER [--photos N]

A processor without bfloat16 emulates it, slowly.
"""

import argparse
from unittest import mock

import numpy as np

import keras_cooc
from keras_cooc.features import engine


def probabilities(folder, policy, jobs):
    model = keras_cooc.load(folder)
    with mock.patch.object(engine, "fast_policy", lambda: "mixed_bfloat16"):
        engine.keep_rounding(model.backbone)  # as a fit in bfloat16 has done already
    with mock.patch.object(engine, "fast_policy", lambda: policy):
        answers = [answer for job in jobs for answer in model.run(job, ["probabilities"])]
    return np.array([answer["probabilities"] for answer in answers])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("folder")
    parser.add_argument("--photos", type=int, default=100)
    arguments = parser.parse_args()
    found = list(keras_cooc.data.find_photos(arguments.folder))
    photos = found[:: max(1, len(found) // arguments.photos)][: arguments.photos]

    low = probabilities(arguments.model, "mixed_bfloat16", [photos])
    unsure = np.argsort(low.max(1))[:5]
    alone = probabilities(arguments.model, "mixed_bfloat16", [[photos[row]] for row in unsure])
    print(f"The five least sure, alone: moved by at most {np.abs(alone - low[unsure]).max():.2g}")
    exact = probabilities(arguments.model, "float32", [photos])
    gaps, same = np.abs(exact - low).max(1), np.sum(exact.argmax(1) == low.argmax(1))
    print(
        f"Beside float32: the same class for {same} of {len(photos)}; gaps of at most "
        f"{gaps.max():.2g}, mean {gaps.mean():.2g}, median {np.median(gaps):.2g}"
    )


if __name__ == "__main__":
    main()
