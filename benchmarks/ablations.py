"""Repeat the paper's ablations on any data: each tap alone, the last k taps, 32 to 128 filters.

    python benchmarks/ablations.py DATA [--data-dir DIR] [--preset NAME] [OPTION=VALUE ...]

The backbone runs once. Each row trains stage one and the head, and is scored on the test photos.
OPTION=VALUE sets any option of `keras_cooc.fit`, such as backbone=resnet50 or image_size=224.
"""

import argparse
import ast
from contextlib import suppress

from bench import Bench

from keras_cooc import data
from keras_cooc.data import partition
from keras_cooc.settings import resolve

TAPS = 5


def option(text):
    name, value = text.split("=", 1)
    with suppress(ValueError, SyntaxError):
        value = ast.literal_eval(value)
    return name, value


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data")
    parser.add_argument("options", nargs="*", type=option)
    parser.add_argument("--data-dir")
    parser.add_argument("--preset", default="paper-resnet152")
    arguments = parser.parse_intermixed_args()
    options = {**dict(arguments.options), "taps": TAPS, "tune_epochs": 0}
    photos = partition.for_fit(data.load(arguments.data, arguments.data_dir))
    bench = Bench(resolve(arguments.preset, **options), photos.train + photos.test)
    shapes = bench.features.shapes

    def row(name, taps, **changes):
        # A method puts a block on each map that it is offered.
        hidden = {f"map_{TAPS - tap}" for tap in range(1, TAPS + 1) if tap not in taps}
        bench.features.shapes = {key: shape for key, shape in shapes.items() if key not in hidden}
        readout, _ = bench.fit(resolve(arguments.preset, **options | changes), photos.train)
        print(f"{name:36} {bench.accuracy(readout, photos.test):6.1%}", flush=True)

    row("No block", [], method="linear", epochs=0)
    for tap in range(1, TAPS + 1):
        row(f"Tap {tap} from the end alone, 32 filters", [tap], filters=32)
    for count in range(2, TAPS + 1):
        row(f"Last {count} taps, 32 filters", range(1, count + 1), filters=32)
    for filters in (64, 128):
        row(f"Last 3 taps, {filters} filters", range(1, 4), filters=filters)


if __name__ == "__main__":
    main()
