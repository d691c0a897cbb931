"""Compare the default with its ablations and with a linear probe, on training photos alone.

    python benchmarks/cross_validation.py DATA [--data-dir DIR] [--preset NAME] [--repeats N]

Every system sees the same folds: five-fold cross-validation, and draws of five photos a class that
are scored on all the others. The probe is logistic regression (C=100) on the unit-length class
token of dinov2-small, from the photo's centre square at 224 pixels.
"""

import argparse
from collections import defaultdict

import numpy as np
from bench import Bench, draw, halves, labels_of, mean
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize

from keras_cooc import backbones, data
from keras_cooc.data import partition
from keras_cooc.features.extraction import Features, Sample
from keras_cooc.layers.correlation import best_offsets
from keras_cooc.settings import resolve

FOLDS = SHOTS = 5
SYSTEMS = {"as it is": {}, "max_offset=0": {"max_offset": 0}, "no block": {"method": "linear"}}


class CentreSquare(Sample):
    def load(self, side):
        image = Image.fromarray(data.read_photo(self.example.path, box=self.example.box))
        (width, height), short = image.size, min(image.size)
        box = np.array([width - short, height - short, width + short, height + short]) / 2
        return np.asarray(image.resize((side, side), Image.BICUBIC, box=tuple(box)), np.float32)


def probe_vectors(photos):
    model = backbones.build(resolve(glance=0).view).model(["pooled"])
    features = Features(model, [*map(CentreSquare, photos)], "probe")
    return normalize(features.read(range(len(photos)), ["pooled"])["pooled"])


def splits(photos, repeats):
    """Yield the protocol's name, and a mask of the photos to learn from."""
    random = np.random.default_rng(0)
    for repeat in range(repeats):
        folds = data.folds(photos, FOLDS, seed=repeat)
        for fold in range(FOLDS):
            yield f"{FOLDS}-fold", folds != fold
        for _ in range(2):
            rows = draw(photos, SHOTS, random)
            yield f"{SHOTS} photos a class", np.isin(range(len(photos)), rows)


def moved_share(bench, readout, photos):
    """Return the share of pairs of two different maps whose best offset is not zero."""
    outputs, shares = bench.outputs(readout.encoder, photos), []
    for tap, block in enumerate(readout.blocks):
        maps = block.maps(outputs[f"map_{tap}"], outputs.get("gate"))
        moved = best_offsets(maps, block.max_offset).numpy().any(-1)
        shares.append(moved[:, ~np.eye(block.filters, dtype=bool)].mean())
    return np.mean(shares)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data")
    parser.add_argument("--data-dir")
    parser.add_argument("--preset")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    photos = partition.for_fit(data.load(arguments.data, arguments.data_dir), 0).train
    labels, vectors = labels_of(photos), probe_vectors(photos)
    bench = Bench(resolve(arguments.preset), photos)

    errors = defaultdict(lambda: defaultdict(list))
    for protocol, mask in splits(photos, arguments.repeats):
        train, held = halves(photos, mask)
        probe = LogisticRegression(C=100, max_iter=1000).fit(vectors[mask], labels[mask])
        errors[protocol]["probe"].append(1 - probe.score(vectors[~mask], labels[~mask]))
        for name, options in SYSTEMS.items():
            readout, _ = bench.fit(resolve(arguments.preset, **options), train)
            errors[protocol][name].append(1 - bench.accuracy(readout, held))

    print("Errors in %, and the paired difference from the first row, ± its standard error\n")
    for protocol, systems in errors.items():
        for name in [*SYSTEMS, "probe"]:
            difference = mean(np.subtract(systems[name], systems["as it is"]), digits=2)
            print(f"{protocol:18} {name:14} {100 * np.mean(systems[name]):6.2f}  {difference}")
    readout, _ = bench.fit(resolve(arguments.preset), photos)
    print(f"\nOffsets that are not zero: {moved_share(bench, readout, photos[::10]):.0%}")


if __name__ == "__main__":
    main()
