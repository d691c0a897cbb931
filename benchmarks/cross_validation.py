"""Compare the default with its ablations and with a linear probe, on training photos alone.

    python benchmarks/cross_validation.py DATA... [--repeats N] [--draws N] [--one-vector]

Every system sees the same splits: five folds; and draws of 2 or 5 photos a class, or of a long
tail from 20 down to 1, which are scored on all other photos. In each split the default chooses
afresh, the closer look too. The probe is logistic regression (C=100) on the unit-length class token
of dinov2-small, from the photo's centre square at 224 pixels.
"""

import argparse
from collections import defaultdict

import numpy as np
from bench import Bench, draw, halves, labels_of, mean
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import recall_score
from sklearn.preprocessing import normalize

from keras_cooc import backbones, data
from keras_cooc.data import partition
from keras_cooc.features.extraction import Features, Sample
from keras_cooc.methods.default import closer_look
from keras_cooc.settings import resolve

FOLDS = 5


class CentreSquare(Sample):
    def load(self, side):
        image = Image.fromarray(data.read_photo(self.example.path, box=self.example.box))
        (width, height), short = image.size, min(image.size)
        box = np.array([width - short, height - short, width + short, height + short]) / 2
        return np.asarray(image.resize((side, side), Image.BICUBIC, box=tuple(box)), np.float32)


def probe_vectors(photos, whole):
    """A photo that is a square of 224 pixels already is seen as the default sees it."""
    if all(Image.open(photo.path).size == (224, 224) for photo in photos):
        features = whole.take(photos)
    else:
        model = backbones.build(resolve(glance=0).view).model()
        features = Features(model, [*map(CentreSquare, photos)], "probe")
    return normalize(features.read(range(len(photos)), ["pooled"])["pooled"])


def splits(photos, repeats, draws):
    """Yield the protocol's name, and a mask of the photos to train on."""
    for repeat in range(repeats):
        folds = data.folds(photos, FOLDS, seed=repeat)
        for fold in range(FOLDS):
            yield "all", folds != fold
    random, classes = np.random.default_rng(0), len(set(labels_of(photos)))
    for _ in range(draws):
        tail = random.permutation(np.geomspace(20, 1, classes).round().astype(int))
        for name, each in {"2 a class": 2, "5 a class": 5, "long tail": tail}.items():
            yield name, np.isin(range(len(photos)), draw(photos, each, random))


def compare(photos, repeats, draws, one_vector):
    """Return each protocol's and system's accuracy and mean per class, for each split."""
    close, whole = Bench(resolve(), photos), Bench(resolve(glance=0), photos)
    labels, vectors = labels_of(photos), probe_vectors(photos, whole)
    results = defaultdict(lambda: defaultdict(list))
    for protocol, mask in splits(photos, repeats, draws):
        train, held = halves(photos, mask)
        views = (bench.take(train, fill=False) for bench in (whole, close))
        chosen = close if closer_look.judge(*views, seed=0)["used"] else whole
        systems = {
            "default": (chosen, resolve()),
            "no co-occurrence": (chosen, resolve(method="linear")),
        }
        if one_vector:
            systems["--no-combine"] = close, resolve(combine=False)
        answers = {
            name: bench.answers(bench.fit(settings, train)[0], held)
            for name, (bench, settings) in systems.items()
        }
        probe = LogisticRegression(C=100, max_iter=1000).fit(vectors[mask], labels[mask])
        for name, said in {**answers, "probe": probe.predict(vectors[~mask])}.items():
            truth = labels[~mask]
            results[protocol][name].append(
                (
                    np.mean(said == truth),
                    recall_score(truth, said, labels=np.unique(truth), average="macro"),
                )
            )
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", nargs="+")
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--draws", type=int, default=4)
    parser.add_argument("--one-vector", action="store_true", help="compare --no-combine too")
    arguments = parser.parse_args()
    print("Top-1 / mean per class, and the paired difference in top-1 from the default\n")
    for source in arguments.data:
        photos = partition.for_fit(data.load(source))
        results = compare(photos.train, arguments.repeats, arguments.draws, arguments.one_vector)
        for protocol, systems in results.items():
            cells, default = [photos.name, protocol], np.array(systems["default"])
            for name, rows in systems.items():
                cells.append("{} {:.1f} / {:.1f}".format(name, *100 * np.mean(rows, axis=0)))
                if name != "default":
                    cells[-1] += f" ({mean((rows - default)[:, 0])})"
            print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
