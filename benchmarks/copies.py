"""Measure how many edited copies are grouped with their photo, and how many distinct photos are.

    python benchmarks/copies.py DATA... [--backbone NAME]

Each kind of copy is made of 25 training photos, under an arbitrary label. `fit` finds twins among
all the photos; a saved model has only its memory of the originals.
"""

import numpy as np
from PIL import Image, ImageDraw, ImageOps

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
