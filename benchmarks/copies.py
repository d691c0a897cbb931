"""Measure how many edited copies are grouped with their photo, and how many distinct photos are.

    python benchmarks/copies.py DATA...

Each kind of copy is made of 25 training photos, and given another label. The view is the whole
photo. The last figure is the share of the training photos that are grouped with an earlier one,
which includes the data set's own duplicates.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from keras_cooc import data
from keras_cooc.data import inspection, twins
from keras_cooc.settings import resolve

EACH = 25


def cropped(image, random):
    kept = random.uniform(0.75, 0.92, 2)
    corner = random.uniform(0, 1 - kept)
    return image.crop(tuple(np.r_[corner, corner + kept] * np.tile(image.size, 2)))


def bordered(image, random):
    width = round(random.uniform(0.03, 0.1) * min(image.size))
    return ImageOps.expand(image, width, random.choice(["white", "black"]).item())


def watermarked(image, random):
    """Write on a bar that covers the photo's foot or is added to it, or across the photo."""
    style, bar = random.integers(3), round(0.12 * image.height)
    image = ImageOps.expand(image, (0, 0, 0, bar * (style == 0)))
    pen, top = ImageDraw.Draw(image, "RGBA"), image.height - bar
    if style < 2:
        pen.rectangle((0, top, *image.size), "black")
    place, ink = ((4, top), 255) if style < 2 else ((4, top // 2), 128)
    pen.text(place, "photo.example 4711", (255, 255, 255, ink), font_size=0.7 * bar)
    return image


KINDS = {
    "mirrored": lambda image, random: ImageOps.mirror(image),
    "turned": lambda image, random: image.rotate(90 * random.integers(1, 4), expand=True),
    "tilted": lambda image, random: image.rotate(random.uniform(-8, 8), Image.BICUBIC),
    "cropped": cropped,
    "bordered": bordered,
    "watermarked": watermarked,
    "resized": lambda image, random: image.resize([int(0.6 * x) for x in image.size]),
}


def groups_of(listed):
    """Return the group that `fit` would give each photo."""
    from bench import Bench  # the tests use this module for its copies alone

    photos = list(data.survey(data.Listing("x", tuple(listed))).listing.examples)
    vectors = Bench(resolve(glance=0), photos).take(photos).read(range(len(photos)), ["pooled"])
    found = twins.find(
        twins.Fingerprints(twins.outlines_of(photos), twins.shortened(vectors["pooled"]))
    )
    return np.array([photo.group or photo.key for photo in inspection.regrouped(photos, found)])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", nargs="+")
    print("|", " | ".join(["Data", *KINDS, "Others"]), "|")
    for source in parser.parse_args().data:
        listing, random = data.load(source), np.random.default_rng(1)
        photos = listing.split("train")
        rows = random.permutation(len(photos))[: EACH * len(KINDS)]
        with tempfile.TemporaryDirectory() as scratch:
            copies = [data.Example(Path(scratch, f"{row}.jpg"), "copy") for row in rows]
            for row, copy, kind in zip(rows, copies, np.repeat(list(KINDS), EACH), strict=True):
                original = Image.fromarray(data.read_photo(photos[row].path))
                KINDS[kind](original, random).save(copy.path, quality=85)
            own, of_copies = np.split(groups_of([*photos, *copies]), [len(photos)])
        found = (own[rows] == of_copies).reshape(len(KINDS), EACH).mean(1)
        cells = [*(f"{100 * x:.0f}" for x in found), f"{100 - 100 * len(set(own)) / len(own):.1f}"]
        print("|", " | ".join([listing.name, *cells]), "|", flush=True)


if __name__ == "__main__":
    main()
