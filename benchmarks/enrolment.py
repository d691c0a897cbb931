"""Measure how well classes are enrolled from one or five photos.

    python benchmarks/enrolment.py CUB_FOLDER [--only resnet50|default|five]

CUB_FOLDER is an unpacked CUB_200_2011, or a subset in its layout. Each photo goes through the
backbone once; each draw then calls the method's own `enroll`, as `keras_cooc.enroll` does.

One photo: learn on the odd classes' training photos, enrol each even class from one training photo,
and tell the even classes' test photos apart. The baseline is the cosine with that one photo's
global vector. Five photos: leave five classes out of a default model, enrol them, and test on all.
"""

import argparse

import numpy as np
from bench import Bench, draw, labels_of, mean

from keras_cooc import data
from keras_cooc.data import partition
from keras_cooc.methods import method_of
from keras_cooc.settings import resolve

DRAWS = 20
NEW_CLASSES, NEW_PHOTOS = 5, 5
# How many different sets of classes are left out, and the draws of photos for each.
SETS, SET_DRAWS = 6, 5


def of(examples, classes):
    return [example for example in examples if example.label in classes]


def enrolled(settings, readout, encoded, examples, rows):
    method = method_of(settings)
    photos = [{name: encoded[name][row] for name in method.ENROLS_FROM} for row in rows]
    return method.enroll(readout, photos, labels_of(examples)[rows].tolist())


def right(readout, encoded, examples, among=None):
    """Return whether each photo gets its own class, of `among` or of all."""
    scores = readout.scorer({name: encoded[name] for name in readout.scorer.input}).numpy()
    scores = np.where(np.isin(readout.classes, among or readout.classes), scores, -np.inf)
    return np.array(readout.classes)[scores.argmax(1)] == labels_of(examples)


def one_photo(photos, classes, settings):
    odd, even = classes[::2], classes[1::2]
    train, pool, test = of(photos.train, odd), of(photos.train, even), of(photos.test, even)
    bench = Bench(settings, train + pool + test)
    readout, _ = bench.fit(settings, train)
    encoded_pool, encoded_test = (bench.outputs(readout.encoder, part) for part in (pool, test))
    vectors, queries = (
        bench.take(part).read(range(len(part)), ["pooled"])["pooled"] for part in (pool, test)
    )
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)

    random, ours, cosine = np.random.default_rng(0), [], []
    for _ in range(DRAWS):
        rows = draw(pool, 1, random)
        new = enrolled(settings, readout, encoded_pool, pool, rows)
        ours.append(right(new, encoded_test, test, even).mean())
        nearest = rows[(queries @ vectors[rows].T).argmax(1)]
        cosine.append(np.mean(labels_of(pool)[nearest] == labels_of(test)))
    print(
        f"One photo, {settings.method} on {settings.view.backbone}: enroll {mean(ours)}, "
        f"cosine {mean(cosine)}, difference {mean(np.subtract(ours, cosine))}"
    )


def five_photos(photos, classes):
    settings, random = resolve(), np.random.default_rng(0)
    bench = Bench(settings, photos.train + photos.test)
    on_new, before, after = [], [], []
    for added in random.permutation(classes)[: SETS * NEW_CLASSES].reshape(SETS, -1).tolist():
        readout, _ = bench.fit(settings, of(photos.train, set(classes) - set(added)))
        pool, is_new = of(photos.train, added), np.isin(labels_of(photos.test), added)
        encoded_pool, encoded = (
            bench.outputs(readout.encoder, part) for part in (pool, photos.test)
        )
        draws = (draw(pool, NEW_PHOTOS, random) for _ in range(SET_DRAWS))
        heads = (enrolled(settings, readout, encoded_pool, pool, rows) for rows in draws)
        hits = np.array([right(each, encoded, photos.test) for each in heads])
        on_new.append(hits[:, is_new].mean())
        before.append(right(readout, encoded, photos.test)[~is_new].mean())
        after.append(hits[:, ~is_new].mean())
    cost = np.subtract(before, after)
    print(
        f"Five classes from five photos: new {mean(on_new)} (least {100 * min(on_new):.1f}); old "
        f"{mean(before)} before and {mean(after)} after; cost {mean(cost)} "
        f"(most {100 * cost.max():.1f})"
    )


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("cub_folder")
    parser.add_argument("--only", choices=["resnet50", "default", "five"])
    arguments = parser.parse_args()
    listing = data.load("cub", arguments.cub_folder)
    photos, classes = partition.for_fit(listing), listing.classes
    if arguments.only in (None, "resnet50"):
        one_photo(photos, classes, resolve(method="isv", backbone="resnet50"))
    if arguments.only in (None, "default"):
        one_photo(photos, classes, resolve())
    if arguments.only in (None, "five"):
        five_photos(photos, classes)


if __name__ == "__main__":
    main()
