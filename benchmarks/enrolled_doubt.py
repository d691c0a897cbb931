"""Compare the flag and the calibration after `enroll` with those of a fit from scratch.

    python benchmarks/enrolled_doubt.py DATA... [--draws N]

Only training photos are used: a third of each class is scored. A model learns some classes from
the rest, and five more are enrolled from the stated numbers of photos. The view is the whole photo.
"""

import argparse
import logging

import numpy as np
from bench import Bench, fit, from_cache

from keras_cooc import data, enrolment
from keras_cooc.data import partition
from keras_cooc.evaluation import scoring
from keras_cooc.settings import resolve

# The classes of the first fit, and the photos of each enrolled one.
CASES = [(2, [20] * 5), (2, [5] * 5), (2, [1] * 5), (2, [20, 12, 5, 2, 1]), (25, [5] * 5)]


def compare(bench, settings, photos, old, sizes, random):
    """Return the top-1, the share flagged and the calibration error: enrolled, and from scratch."""
    classes = random.permutation(sorted({photo.label for photo in photos}))[: old + len(sizes)]
    pool, test = data.hold_out([photo for photo in photos if photo.label in classes], 1 / 3)
    own = [[photo for photo in pool if photo.label == name] for name in classes]
    first = [photo for some in own[: -len(sizes)] for photo in some]
    later = [x for some, n in zip(own[-len(sizes) :], sizes, strict=True) for x in some[:n]]

    model = from_cache(fit(settings, first).model, bench)
    model = from_cache(enrolment.enroll(model, partition.Partition("new", enrol=later)), bench)
    scored = partition.Partition("test", test=list(test), official=True)
    enrolled = scoring.tested(
        model.readout, model.recall(test, ["scores"]), scored, model.memory.held
    )
    results = enrolled, fit(settings, first + later, test).evaluation
    return [[x.top1, x.doubtful.mean(), x.calibration_error] for x in results]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", nargs="+")
    parser.add_argument("--draws", type=int, default=2)
    arguments, settings = parser.parse_args(), resolve(glance=0)
    logging.disable(logging.WARNING)
    print("| Data | Classes | Photos | Top-1 | Flagged | Calibration error |  (enrolled / scratch)")
    for source in arguments.data:
        photos = partition.for_fit(data.load(source))
        bench, random = Bench(settings, photos.train), np.random.default_rng(0)
        classes = len({photo.label for photo in photos.train})
        for old, sizes in [(min(old, classes - len(sizes)), sizes) for old, sizes in CASES]:
            draws = range(arguments.draws)
            results = [compare(bench, settings, photos.train, old, sizes, random) for _ in draws]
            cells = ["{:.1f} / {:.1f}".format(*x) for x in 100 * np.mean(results, axis=0).T]
            print("|", " | ".join([photos.name, str(old), str(sizes), *cells]), "|", flush=True)


if __name__ == "__main__":
    main()
