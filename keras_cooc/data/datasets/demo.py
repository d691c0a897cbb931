"""A small synthetic set of drawn birds, whose classes differ in which parts occur together.

Each class pairs one of three heads with one of two wings, so that neither part names it alone.
Colour, size, pose and scenery say nothing about the class.
"""

import colorsys
import itertools
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from keras_cooc.data.datasets.folders import cached_photos
from keras_cooc.data.folder import load_folder
from keras_cooc.data.listing import Listing

Colour = tuple[int, ...]
Point = tuple[float, float]

_VERSION = 3  # Raise it when the drawing changes, so that cached photos are drawn again.
_HEADS = ("crested", "capped", "masked")
_WINGS = ("barred", "spotted")
_PHOTOS_PER_CLASS = {"train": 24, "test": 12}
_SIDE = 320
_OVERSAMPLE = 2  # Pillow draws hard edges; drawing large and shrinking smooths them.
_INK, _CREAM = (34, 32, 40), (252, 248, 236)


def load_demo() -> Listing:
    """List the demo's photos, drawing them into the cache the first time."""
    note = "The demo's birds are synthetic drawings: their accuracy says nothing of real photos."
    return replace(
        load_folder(cached_photos(f"demo-{_VERSION}", _draw_all)), name="demo", note=note
    )


def _draw_all(root: Path) -> None:
    rng = np.random.default_rng(0)
    for (split, count), head, wing in itertools.product(_PHOTOS_PER_CLASS.items(), _HEADS, _WINGS):
        folder = root / split / f"{head}-{wing}"
        folder.mkdir(parents=True)
        for number in range(count):
            photo = _scenery(rng)
            _draw_bird(_Pen(photo, rng), head, wing, rng)
            photo.reduce(_OVERSAMPLE).save(folder / f"{number:02}.jpg", quality=92)


class _Pen:
    """Draws in the bird's own frame (x forward, y down, body length 1), placed at random."""

    def __init__(self, photo: Image.Image, rng: np.random.Generator) -> None:
        self._draw = ImageDraw.Draw(photo)
        self._scale = photo.width * rng.uniform(0.36, 0.5)
        self._centre = photo.width * (0.5 + rng.uniform(-0.11, 0.11, 2))
        facing = np.diag([rng.choice([-1, 1]), rng.uniform(0.88, 1.15)])
        self._matrix = self._scale * _rotation(rng.uniform(-24, 20)) @ facing

    def shape(self, points: Sequence[Point] | np.ndarray, colour: Colour) -> None:
        self._draw.polygon(self._place(points), fill=colour)

    def oval(self, centre: Point, radii: Point, colour: Colour, degrees: float = 0) -> None:
        self.shape(_arc(centre, radii, degrees=degrees), colour)

    def line(self, points: Sequence[Point], width: float, colour: Colour) -> None:
        self._draw.line(self._place(points), colour, round(width * self._scale), joint="curve")

    def _place(self, points: Sequence[Point] | np.ndarray) -> list[float]:
        return (np.asarray(points) @ self._matrix + self._centre).ravel().tolist()


def _rotation(degrees: float) -> np.ndarray:
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return np.array([[cos, sin], [-sin, cos]])


def _arc(centre: Point, radii: Point, span: Point = (0, 360), degrees: float = 0) -> np.ndarray:
    angles = np.radians(np.linspace(*span, 48))
    return np.stack([np.cos(angles), np.sin(angles)], 1) * radii @ _rotation(degrees) + centre


def _colour(hue: float, lightness: float, saturation: float) -> Colour:
    return tuple(round(255 * c) for c in colorsys.hls_to_rgb(hue % 1, lightness, saturation))


def _scenery(rng: np.random.Generator) -> Image.Image:
    """Return foliage and sky, out of focus."""
    side = 80
    hue = rng.uniform(0.1, 0.6)
    scenery = Image.new("RGB", (side, side), _colour(hue, 0.84, 0.4))
    draw = ImageDraw.Draw(scenery, "RGBA")
    for _ in range(26):
        colour = _colour(hue + rng.normal(-0.03, 0.05), rng.uniform(0.45, 0.97), 0.4)
        draw.circle(tuple(rng.uniform(0, side, 2)), rng.uniform(3, 13), (*colour, 130))
    size = (_SIDE * _OVERSAMPLE,) * 2
    return scenery.filter(ImageFilter.GaussianBlur(1.2)).resize(size, Image.Resampling.BILINEAR)


def _draw_bird(pen: _Pen, head: str, wing: str, rng: np.random.Generator) -> None:
    hue, saturation = rng.uniform(), rng.uniform(0.3, 0.6)
    coat, dark = _colour(hue, 0.52, saturation), _colour(hue, 0.27, saturation)
    breast = _colour(rng.uniform(0.04, 0.15), rng.uniform(0.7, 0.88), 0.8)
    for _ in range(4):
        _draw_twig(pen, rng)
    _draw_perch(pen, rng)
    for angle in rng.uniform(-36, -16) + np.array([-8, 8, 0]):
        centre = (-0.3, 0.16) - 0.26 * _rotation(angle)[0]
        pen.oval(tuple(centre), (0.32, 0.05), dark, angle)
    pen.oval((0, 0.05), (0.47, 0.33), coat, -28)
    pen.shape(_arc((0, 0.05), (0.47, 0.33), (-5, 140), -28), breast)
    _draw_head(pen, head, coat)
    _draw_wing(pen, wing, dark)


def _draw_twig(pen: _Pen, rng: np.random.Generator) -> None:
    """Draw a leafy twig that reaches in from beyond the frame, behind the bird."""
    bearing = rng.uniform(0, 360)
    angle = bearing + rng.uniform(-40, 40)
    tip, outwards = rng.uniform(0.4, 0.8) * _rotation(bearing)[0], _rotation(angle)[0]
    green = _colour(rng.uniform(0.18, 0.4), rng.uniform(0.32, 0.5), 0.35)
    pen.line([tuple(tip), tuple(tip + 2.5 * outwards)], 0.016, green)
    for i in range(9):
        turn = angle + 180 + (-1) ** i * rng.uniform(30, 60)
        centre = tip + 0.17 * i * outwards + 0.14 * _rotation(turn)[0]
        pen.oval(tuple(centre), (0.14, 0.052), green, turn)


def _draw_perch(pen: _Pen, rng: np.random.Generator) -> None:
    bark = _colour(0.07, rng.uniform(0.22, 0.36), 0.3)
    left, right = rng.uniform(0.4, 0.9, 2)
    branch = [(-2.4, left), (-0.4, 0.6), (0.4, 0.58), (2.4, right)]
    for x in rng.choice([-1, 1], 6) * rng.uniform(0.5, 1.3, 6):
        angle = rng.uniform(25, 155)
        stalk = np.array([x, np.interp(x, *zip(*branch, strict=True))])
        green = _colour(rng.uniform(0.2, 0.36), rng.uniform(0.3, 0.48), 0.42)
        pen.oval(tuple(stalk + 0.16 * _rotation(angle)[0]), (0.16, 0.055), green, angle)
    pen.line(branch, 0.075, bark)
    for x in (-0.04, 0.1):
        pen.line([(x, 0.3), (x - 0.04, 0.44), (x + 0.02, 0.56), (x + 0.08, 0.57)], 0.022, _INK)


def _draw_head(pen: _Pen, head: str, coat: Colour) -> None:
    centre, radii = (0.33, -0.27), (0.22, 0.21)
    pen.shape([(0.51, -0.32), (0.73, -0.24), (0.51, -0.19)], (236, 168, 48))
    if head == "crested":
        for angle in (35, 58, 81):
            pen.oval(tuple(centre - 0.24 * _rotation(angle)[0]), (0.19, 0.045), _INK, angle)
    pen.oval(centre, radii, coat)
    if head == "capped":
        pen.shape(_arc(centre, (0.23, 0.225), (165, 332)), (214, 40, 40))
    if head == "masked":
        pen.oval((0.34, -0.265), (0.215, 0.08), _INK, -8)
    pen.oval((0.41, -0.28), (0.042, 0.042), _CREAM)
    pen.oval((0.415, -0.28), (0.027, 0.027), _INK)


def _draw_wing(pen: _Pen, wing: str, colour: Colour) -> None:
    centre, (length, width), tilt = np.array([-0.13, 0.04]), (0.37, 0.19), -27
    pen.oval(tuple(centre), (length, width), colour, tilt)
    for along in (-0.21, -0.07, 0.07, 0.21):
        reach = width * np.sqrt(1 - (along / length) ** 2)
        if wing == "barred":
            pen.oval(tuple(centre + along * _rotation(tilt)[0]), (0.03, 0.9 * reach), _CREAM, tilt)
        else:
            for across in (-0.6, 0, 0.6) if abs(along) < 0.1 else (-0.4, 0.4):
                spot = centre + np.array([along, across * reach]) @ _rotation(tilt)
                pen.oval(tuple(spot), (0.033, 0.033), _CREAM)
