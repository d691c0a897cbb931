"""Measure the "not sure" flag, and how well cross-validation foretells the test figure.

    python benchmarks/doubt.py DATA... [--withhold DATA]

Each DATA has a test split. Its default model also sees photos of the others. From the data of
`--withhold`, every third class is left out of the fit, and its test photos should be flagged.
"""

import argparse
import logging

import numpy as np
from bench import Bench, fit, from_cache

from keras_cooc import data
from keras_cooc.data import partition
from keras_cooc.settings import resolve

STRANGERS = 25  # from each other set


def on_its_own(photos, strangers):
    fitted = fit(resolve(), photos.train, photos.test)
    test, right = fitted.evaluation, fit(resolve(), photos.train).evaluation.ranks == 1
    # Of the difference between two independent shares.
    error = np.sqrt(right.var() / len(right) + test.top1 * (1 - test.top1) / test.images)
    reasons = np.array([answer.reason or "" for answer in fitted.model.predict(strangers)])
    shares = [right.mean(), test.top1, error, 1 - test.doubtful.mean(), test.unflagged_top1]
    return [*shares, np.mean(reasons != ""), np.mean(reasons == "unknown")]


def withheld(photos):
    unseen = sorted({photo.label for photo in photos.train})[2::3]
    model = fit(resolve(), [photo for photo in photos.train if photo.label not in unseen]).model
    model = from_cache(model, Bench(model.record.settings, photos.test))
    flags = model.recall(photos.test, ["doubtful", "unknown"]).outputs
    is_unseen = np.array([photo.label in unseen for photo in photos.test])
    for name, rows in {"known": ~is_unseen, "withheld": is_unseen}.items():
        doubtful, unknown = (flags[flag][rows].mean() for flag in ("doubtful", "unknown"))
        print(f"{photos.name}, {name} classes: {doubtful:.1%} flagged, {unknown:.1%} as unknown")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", nargs="*")
    parser.add_argument("--withhold")
    arguments, random = parser.parse_args(), np.random.default_rng(0)
    logging.disable(logging.WARNING)
    if arguments.withhold:
        withheld(partition.for_fit(data.load(arguments.withhold)))
    sets = [partition.for_fit(data.load(source)) for source in arguments.data]
    print("| Data | Cross-validation | Test | Standard error | Pass | Right, of those |", end="")
    print(" Other sets flagged | As unknown |")
    for photos in sets:
        others = (other.test for other in sets if other is not photos)
        strangers = [
            each[row] for each in others for row in random.choice(len(each), STRANGERS, False)
        ]
        cells = [f"{100 * share:.1f}" for share in on_its_own(photos, strangers)]
        print("|", " | ".join([photos.name, *cells]), "|", flush=True)


if __name__ == "__main__":
    main()
