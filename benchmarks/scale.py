"""Measure how the time and memory of `fit` and `predict` grow with ten times the photos.

    python benchmarks/scale.py [--photos 1700]

The photos are generated, all distinct, in 200 classes. Each command is a new process with an empty
feature cache, on resnet18 at 64 pixels, so that the backbone hides as little as possible.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from processes import COMMAND, measure

CLASSES = 200


def generate(folder, count):
    patterns = np.random.default_rng(0).uniform(0, 110, (CLASSES, 8, 8, 3))
    random = np.random.default_rng(count)
    for index in range(count):
        cells = patterns[index % CLASSES] + random.uniform(0, 145, (8, 8, 3))
        file = folder / f"class-{index % CLASSES}" / f"{index}.jpg"
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(cells.astype(np.uint8)).resize((128, 96), Image.BICUBIC).save(file)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--photos", type=int, default=1700)
    few = parser.parse_args().photos
    runs = {"fit": [], "predict": []}
    for count in (few, 10 * few):
        with tempfile.TemporaryDirectory() as scratch:
            photos, model = Path(scratch, "photos"), Path(scratch, "model")
            generate(photos, count)
            fit = ["fit", photos, "--backbone", "resnet18", "--image-size", "64", "--out", model]
            runs["fit"].append(measure([*COMMAND, *fit], scratch))
            runs["predict"].append(measure([*COMMAND, "predict", model, photos], scratch))
    for name, (small, large) in runs.items():
        print(
            f"{name}: {small.seconds:.0f} s and {large.seconds:.0f} s "
            f"({large.seconds / small.seconds:.1f}×); {small.gigabytes:.2f} GB and "
            f"{large.gigabytes:.2f} GB ({large.gigabytes / small.gigabytes:.2f}×)"
        )


if __name__ == "__main__":
    main()
