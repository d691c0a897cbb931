"""Measure how listing and surveying grow with the photos, and the memory that vast photos take.

    python benchmarks/reading.py [MODEL]

Without MODEL, 10,000 and 100,000 small photos are generated, in 20 classes. With it, `predict` gets
six PNGs of 108 megapixels, and as many threads as sixteen cores would give it.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image
from processes import measure

from keras_cooc import data

AS_ON_SIXTEEN_CORES = (
    "import os; os.cpu_count = lambda: 16; from keras_cooc_cli.main import main; main()"
)


def write(folder, rows, random):
    for row in rows:
        (folder / str(row % 20)).mkdir(exist_ok=True)
        picture = Image.fromarray(random.integers(0, 256, (12, 16, 3), np.uint8))
        picture.resize((96, 72), Image.BILINEAR).save(folder / str(row % 20) / f"{row}.jpg")


def surveys(folder):
    random, seconds = np.random.default_rng(0), []
    for rows in (range(10_000), range(10_000, 100_000)):
        write(folder, rows, random)
        start = time.perf_counter()
        data.survey(data.load(folder))
        seconds.append(time.perf_counter() - start)
    print("10,000 photos: {:.1f} s; 100,000: {:.1f} s".format(*seconds), end="")
    print(f", or {seconds[1] / seconds[0]:.1f} times as long")


def vast_photos(model, folder):
    picture = Image.radial_gradient("L").resize((12_000, 9_000)).convert("RGB")
    picture.save(folder / "vast.png", compress_level=1)
    command = [sys.executable, "-c", AS_ON_SIXTEEN_CORES, "predict", model]
    run = measure([*command, *[folder / "vast.png"] * 6], folder)
    print(f"Six PNGs of 108 megapixels: {run.gigabytes:.1f} GB, {run.seconds:.0f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", nargs="?")
    model = parser.parse_args().model
    with tempfile.TemporaryDirectory() as scratch:
        if model:
            vast_photos(model, Path(scratch))
        else:
            surveys(Path(scratch))


if __name__ == "__main__":
    main()
