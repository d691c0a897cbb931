"""Show what each option is worth: change one at a time, and cross-validate on the training photos.

    python benchmarks/options.py DATA [--data-dir DIR]

The rows of cooc are for --no-combine. Every row of a method sees the same five folds.
Rows that change the view or add mirror images take another pass of the backbone.
"""

import argparse

from bench import Bench, mean

from keras_cooc import data
from keras_cooc.data import partition
from keras_cooc.settings import resolve

CHANGES = {
    "cooc": [
        {"glance": 0},
        {"augment": True},
        {"start": "pca"},
        {"start": "he"},
        {"relu": False},
        {"smoothing": 0.5},
        {"join": False},
        {"head": "dense"},
        {"head": "svm"},
    ],
    "isv": [{"salient": 1.0}, {"centred_ubm": False}, {"unit_offsets": False}],
}


def errors(settings, photos):
    return 1 - Bench(settings, photos).cross_validate(settings, photos)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data")
    parser.add_argument("--data-dir")
    arguments = parser.parse_args()
    photos = partition.for_fit(data.load(arguments.data, arguments.data_dir)).train

    print(
        "Errors in %, and the paired difference from the method's default, ± its standard error\n"
    )
    for method, changes in CHANGES.items():
        default = errors(resolve(method=method, combine=False), photos)
        print(f"{method:28} {100 * default.mean():5.1f}", flush=True)
        for change in changes:
            changed = errors(resolve(method=method, combine=False, **change), photos)
            print(
                f"  {change!s:26} {100 * changed.mean():5.1f}  {mean(changed - default)}",
                flush=True,
            )


if __name__ == "__main__":
    main()
