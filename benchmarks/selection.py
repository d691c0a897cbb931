"""Measure what choosing and fitting the default's heads costs at full CUB's shape, and at twice it.

    python benchmarks/selection.py DATA...

The photos of all DATA are pooled, 5,994 are drawn, and the largest classes are halved until there
are 200. The backbone sees whole photos, which is its quickest way. It is timed on a twelfth of
them, from an empty cache.
"""

import argparse
import os
import tempfile
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
from bench import Bench, fit
from processes import peak_gigabytes

from keras_cooc import data
from keras_cooc.settings import resolve
from keras_cooc.system.storage import folder_size

PHOTOS, CLASSES = 5994, 200


def pooled(sources):
    everything = [x for source in sources for x in data.survey(data.load(source)).listing.examples]
    rows = np.random.default_rng(0).permutation(len(everything))[:PHOTOS]
    photos = [replace(everything[row], split="train") for row in rows]
    while len(sizes := Counter(photo.label for photo in photos)) < CLASSES:
        largest = sizes.most_common(1)[0][0]
        for row in [row for row, x in enumerate(photos) if x.label == largest][::2]:
            photos[row] = replace(photos[row], label=f"{largest} {len(sizes)}")
    return photos


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", nargs="+")
    photos, settings = pooled(parser.parse_args().data), resolve(glance=0)
    with tempfile.TemporaryDirectory() as scratch:
        with mock.patch.dict(os.environ, XDG_CACHE_HOME=scratch):
            timed = Bench(settings, photos)
            timed.take(photos[:8])  # which traces the graph
            start = time.perf_counter()
            timed.take(photos[8 : 8 + len(photos) // 12])
            backbone = 12 * (time.perf_counter() - start)
        print(f"The backbone: {backbone:.0f} s for {len(photos):,} photos", flush=True)
        bench = Bench(settings, photos)
        bench.take(photos)
        for times in (1, 2):
            start = time.perf_counter()
            readout, _ = bench.fit(settings, photos * times)
            seconds = time.perf_counter() - start
            share, parts = seconds / times / backbone, ", ".join(readout.terms)
            print(
                f"{times * len(photos):,} photos: {seconds:.0f} s, {share:.2f} of the backbone's; "
                f"peak {peak_gigabytes():.1f} GB, with {parts}",
                flush=True,
            )
        size = folder_size(fit(settings, photos).model.save(Path(scratch, "model")))
        print(f"The saved model of {len(photos):,} photos: {size / 1e6:.0f} MB")


if __name__ == "__main__":
    main()
