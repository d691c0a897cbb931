"""Compare the precision that is picked automatically with float32, in accuracy and in time.

    python benchmarks/precision.py DATA [--data-dir DIR] [--backbone NAME] [--image-size N]

The backbone sees the training photos in each precision. Both sets of features go through the
same five-fold cross-validation, repeated three times: a test split is too small to show 0.3 points.
"""

import argparse
import os
import tempfile
import time

import numpy as np
from bench import Bench, mean

from keras_cooc import data
from keras_cooc.data import partition
from keras_cooc.features import engine
from keras_cooc.settings import resolve


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data")
    parser.add_argument("--data-dir")
    parser.add_argument("--backbone")
    parser.add_argument("--image-size", type=int)
    options = vars(parser.parse_args())
    photos = partition.for_fit(data.load(options.pop("data"), options.pop("data_dir"))).train
    settings = resolve(**{name: value for name, value in options.items() if value})

    scores = []
    for policy in ("float32", engine.fast_policy()):
        engine.fast_policy = lambda policy=policy: policy
        with tempfile.TemporaryDirectory() as cache:
            os.environ["XDG_CACHE_HOME"] = cache
            start = time.perf_counter()
            bench = Bench(settings, photos)
            bench.take(photos)
            pace = 1000 * (time.perf_counter() - start) / len(photos)
            scores.append(bench.cross_validate(settings, photos, repeats=3))
        print(f"{policy:16} {pace:5.0f} ms a photo  top-1 {np.mean(scores[-1]):.2%}", flush=True)
    print(f"Paired difference, in points: {mean(np.subtract(*scores[::-1]), digits=2)}")


if __name__ == "__main__":
    main()
