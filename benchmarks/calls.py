"""Time the Python interface inside one process: each call, the first time and the second.

    python benchmarks/calls.py MODEL CUB_FOLDER

MODEL was fitted on CUB_FOLDER.
"""

import argparse
import shutil
import tempfile
import time
from pathlib import Path

import keras_cooc
from keras_cooc import data


def row(task, call):
    times = []
    for _ in range(2):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    print(f"| {task} | {times[0]:.2f} | {times[1]:.2f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("cub_folder")
    arguments = parser.parse_args()
    photos = [example.path for example in data.load("cub", arguments.cub_folder).split("test")]

    print("| Call | Seconds, first | Second |\n|---|---|---|")
    row("`load`", lambda: keras_cooc.load(arguments.model))
    model = keras_cooc.load(arguments.model)
    # The last row shows a model that has been in use.
    for count in (1, 20, 200, 1):
        row(f"`predict`, {count}", lambda count=count: model.predict(photos[:count]))
    row("`embed`, 20", lambda: model.embed(photos[:20]))
    row("`explain`, 5", lambda: keras_cooc.explain(model, photos[:5]))
    with tempfile.TemporaryDirectory() as scratch:
        species = Path(scratch, "new", "species")
        species.mkdir(parents=True)
        for photo in photos[:5]:
            shutil.copy(photo, species)
        row("`enroll`, 5", lambda: keras_cooc.enroll(model, species.parent))
        row("`export`", lambda: keras_cooc.export(model, Path(scratch, "served")))


if __name__ == "__main__":
    main()
