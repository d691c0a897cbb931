"""Measure the heads' time and peak memory on generated vectors of full CUB's shape.

    python benchmarks/heads.py dense|svm

This is all that `fit` does after the gradient stages: the cosine statistics that `enroll` needs,
a fit without the validation photos for calibration, and a fit with them.
"""

import argparse
import time

import numpy as np
from processes import peak_gigabytes

from keras_cooc.features.embeddings import Embeddings
from keras_cooc.heads import cosine, hyperplanes
from keras_cooc.settings import resolve

PHOTOS, CLASSES, SIZE = 5994, 200, 3 * 128**2


def vectors(labels, random):
    """Yield chunks of non-negative unit vectors in which each class has a faint pattern."""
    patterns = np.random.default_rng(0).random((CLASSES, SIZE), np.float32)
    for some in np.array_split(labels, len(labels) // 100):
        rows = random.random((len(some), SIZE), np.float32) + 0.1 * patterns[some]
        yield rows / np.linalg.norm(rows, axis=1, keepdims=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("head", choices=["dense", "svm"])
    kind, random = parser.parse_args().readout, np.random.default_rng(1)
    labels = np.arange(PHOTOS) % CLASSES
    embeddings = Embeddings(vectors(labels, random))
    held_out = [tuple(np.split(np.arange(PHOTOS), [PHOTOS * 85 // 100]))]

    start = time.perf_counter()
    cosine.fit(None, embeddings, [*map(str, range(CLASSES))], labels, held_out, resolve(head=kind))
    scorer, *_ = hyperplanes.fit(embeddings, labels, held_out, resolve(head=kind))
    seconds = time.perf_counter() - start
    new = np.concatenate(list(vectors(labels[:CLASSES], random)))
    right = np.mean(scorer({"embedding": new}).numpy().argmax(1) == labels[:CLASSES])
    print(
        f"{kind}: {seconds:.0f} s, peak {peak_gigabytes():.1f} GB, {right:.0%} of new vectors right"
    )


if __name__ == "__main__":
    main()
