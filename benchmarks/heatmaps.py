"""Count how often the peaks of a photo's top pair of maps fall inside the bird's box.

    python benchmarks/heatmaps.py MODEL CUB_FOLDER

MODEL was fitted on CUB_FOLDER, an unpacked CUB_200_2011 or a subset in its layout. Each test
photo is explained for its predicted class. A photo with no pair counts as two misses.
"""

import argparse

import numpy as np

import keras_cooc
from keras_cooc import data


def covered(region, box):
    """The chance that a random point of `region` lies in `box`."""
    overlap = np.minimum(region[2:], box[2:]) - np.maximum(region[:2], box[:2])
    return overlap.clip(0).prod() / np.subtract(region[2:], region[:2]).prod()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("cub_folder")
    arguments = parser.parse_args()

    boxes = data.cub_boxes(arguments.cub_folder)
    paths = [example.path for example in data.load("cub", arguments.cub_folder).split("test")]
    explanations = keras_cooc.explain(arguments.model, paths, pairs=1)

    inside, in_photo, in_window = 0, [], []
    for path, explanation in zip(paths, explanations, strict=True):
        x0, y0, x1, y1 = box = boxes[path]
        height, width, _ = data.read_photo(path).shape
        in_photo.append(covered((0, 0, width, height), box))
        for pair in explanation.pairs:
            inside += sum(x0 <= x <= x1 and y0 <= y <= y1 for x, y in pair.peaks)
            in_window.append(covered(pair.region, box))

    print(f"{len(paths)} test photos, two peaks each. Inside the bird's box:")
    print(f"{inside / (2 * len(paths)):7.1%}  of the top pair's peaks")
    print(f"{np.mean(in_photo):7.1%}  of random points of the photo")
    print(f"{np.mean(in_window):7.1%}  of random points of the part that the maps cover")


if __name__ == "__main__":
    main()
