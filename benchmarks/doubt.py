"""Measure the "not sure" flag on classes that the model has never seen.

    python benchmarks/doubt.py CUB_FOLDER OTHER_FOLDER

Every third class of CUB is withheld from a default fit. OTHER_FOLDER holds photos of other things.
"""

import argparse

from bench import Bench

from keras_cooc import data
from keras_cooc.data import partition
from keras_cooc.settings import resolve


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cub_folder")
    parser.add_argument("other_folder")
    arguments = parser.parse_args()
    listing = data.load("cub", arguments.cub_folder)
    birds, withheld = partition.for_fit(listing), listing.classes[2::3]
    others = partition.for_fit(data.load(arguments.other_folder)).test

    train = [photo for photo in birds.train if photo.label not in withheld]
    bench = Bench(resolve(), train + birds.test + others)
    model = bench.fit(resolve(), train)[0].model()
    for name, photos in {
        "known birds": [photo for photo in birds.test if photo.label not in withheld],
        "withheld birds": [photo for photo in birds.test if photo.label in withheld],
        "other things": others,
    }.items():
        flagged = bench.outputs(model, photos)["doubtful"].mean()
        print(f"{name:16} {flagged:6.1%} of {len(photos)} flagged")


if __name__ == "__main__":
    main()
