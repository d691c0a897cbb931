"""Measure what choosing and fitting the default's heads costs at full CUB's shape, and at twice it.

    python benchmarks/selection.py DATA...

The photos of all DATA are pooled, 5,994 are drawn, and the largest classes are halved until there
are 200. The backbone sees whole photos, which is its quickest way, from an empty cache.
"""

import argparse
import os
import tempfile
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
from bench import Bench
from processes import peak_gigabytes

from keras_cooc import Classifier, data
from keras_cooc.model.record import Record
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
        os.environ["XDG_CACHE_HOME"] = scratch
        bench, start = Bench(settings, photos), time.perf_counter()
        bench.take(photos)
        backbone = time.perf_counter() - start
        print(f"The backbone: {backbone:.0f} s for {len(photos):,} photos", flush=True)
        for times in (1, 2):
            start = time.perf_counter()
            readout, kept = bench.fit(settings, photos * times)
            seconds = time.perf_counter() - start
            model = Classifier(bench.features.engine.backbone, readout, Record(kept), [])
            size = folder_size(model.save(Path(scratch, f"model-{times}")))
            share = seconds / times / backbone
            print(
                f"{times * len(photos):,} photos: {seconds:.0f} s, {share:.2f} "
                f"of the backbone's; peak {peak_gigabytes():.1f} GB; {size / 1e6:.0f} MB saved, "
                f"with {', '.join(readout.terms)}",
                flush=True,
            )


if __name__ == "__main__":
    main()
