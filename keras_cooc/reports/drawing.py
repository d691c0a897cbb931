"""Drawing heatmaps over photos, and laying the panels out with captions."""

import functools
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFont, ImageOps

from keras_cooc.data.listing import Box
from keras_cooc.reports.evidence import Pair

# Amber for a pair's first map and blue for its second, which colour-blind eyes also tell apart.
COLOURS = ((255, 170, 0), (0, 190, 255))
# Below this share of its peak, a map is not drawn.
THRESHOLD = 0.2

_PANEL = (400, 225)
_GAP, _MARGIN, _LINE, _PAGE_WIDTH = 8, 20, 21, 2200
LARGEST = (2 * _PANEL[0] + _GAP, 2 * _PANEL[1] + _GAP)
_INK, _GREY = "#1c2128", "#59636e"
# Pillow's own font has little beyond ASCII. One of these is on most Linux, macOS and Windows.
_FONTS = ("DejaVuSans.ttf", "Arial Unicode.ttf", "segoeui.ttf")


@dataclass(frozen=True)
class Canvas:
    """A photo at a size fit to draw on, and the `frame` of the original pixels that it shows."""

    image: Image.Image
    frame: Box

    def fitted(self, size: tuple[int, int], part: Box | None = None) -> "Canvas":
        """Return the canvas, or a `part` of its frame, as large as fits in `size`."""
        part = part or self.frame
        corners = np.clip([self.place(*part[:2]), self.place(*part[2:])], 0, self.image.size)
        sides = corners[1] - corners[0]
        width, height = (max(1, round(side)) for side in sides * min(size / sides))
        (x0, y0), (x1, y1) = corners
        image = self.image.resize((width, height), box=(x0, y0, x1, y1), reducing_gap=2)
        return Canvas(image, part)

    def place(self, x: float, y: float) -> tuple[float, float]:
        """Return where a point of the original photo lies on the canvas."""
        x0, y0, x1, y1 = self.frame
        return (x - x0) * self.image.width / (x1 - x0), (y - y0) * self.image.height / (y1 - y0)

    def outline(self, window: Box) -> Image.Image:
        """Return the photo with a frame round `window`, unless that is all of it."""
        image = self.image.copy()
        if not np.allclose(window, self.frame, atol=1):
            corners = [self.place(*window[:2]), self.place(*window[2:])]
            ImageDraw.Draw(image, "RGBA").rectangle(corners, outline=(0, 0, 0, 90), width=3)
            ImageDraw.Draw(image).rectangle(corners, outline="white", width=2)
        return image

    def overlay(self, pair: Pair, which: int) -> Image.Image:
        """Return the photo, dimmed, under one heatmap of a pair, with a ring round its peak."""
        strength = self._spread(pair.heatmaps[which], pair.region)
        strength = ((strength - THRESHOLD) / (1 - THRESHOLD)).clip(0, 1)[..., None]
        dimmed = np.asarray(ImageEnhance.Color(self.image).enhance(0.25)) * 0.65
        # Tinting the photo's own light and shade leaves the part that fires recognisable.
        grey = ImageOps.grayscale(self.image)
        dark = tuple(round(0.7 * channel) for channel in COLOURS[which])
        tinted = np.asarray(ImageOps.colorize(grey, dark, "white", COLOURS[which], midpoint=150))
        blend = dimmed + np.sqrt(strength) * (tinted - dimmed)
        image = Image.fromarray(blend.round().astype(np.uint8))

        if pair.heatmaps[which].any():
            ring = Image.new("L", (3 * image.width, 3 * image.height))  # shrunk, for a smooth edge
            x, y = self.place(*pair.peaks[which])
            ImageDraw.Draw(ring).circle((3 * x, 3 * y), 24, outline=255, width=5)
            image.paste("white", mask=ring.reduce(3))
        return image

    def _spread(self, heatmap: np.ndarray, region: Box) -> np.ndarray:
        """Interpolate a heatmap at each pixel of the canvas; it fades to 0 outside `region`."""
        (x0, y0), (x1, y1) = self.place(*region[:2]), self.place(*region[2:])
        across, down = heatmap.shape[1] / (x1 - x0), heatmap.shape[0] / (y1 - y0)
        to_cells = (across, 0, 2 - x0 * across, 0, down, 2 - y0 * down)
        cells = Image.fromarray(np.pad(heatmap, 2))
        affine, cubic = Image.Transform.AFFINE, Image.Resampling.BICUBIC
        return np.asarray(cells.transform(self.image.size, affine, to_cells, cubic))


@dataclass(frozen=True)
class Figure:
    """An image and the lines under it."""

    image: Image.Image
    caption: list[str]


def photo_figure(canvas: Canvas, window: Box) -> Figure:
    """Return the photo with the backbone's window, as tall as a `pair_figure`."""
    return Figure(canvas.fitted(LARGEST).outline(window), [])


def pair_figure(canvas: Canvas, pair: Pair, heading: str) -> Figure:
    """Return a pair's first heatmap above its second."""
    canvas = canvas.fitted(_PANEL)
    width, height = canvas.image.size
    image = Image.new("RGB", (width, 2 * height + _GAP), "white")
    for which in (0, 1):
        image.paste(canvas.overlay(pair, which), (0, which * (height + _GAP)))
    return Figure(image, [heading, f"{pair.influence:.1%} of the evidence", describe_offset(pair)])


def describe_offset(pair: Pair) -> str:
    """Say where the second map lies from the first."""
    dx, dy = pair.offset
    steps = [(dx, "right" if dx > 0 else "left"), (dy, "down" if dy > 0 else "up")]
    words = ", ".join(f"{abs(step):.0f} px {way}" for step, way in steps if step)
    return f"Offset {words}" if words else "No offset"


def page(title: str, subtitle: str, figures: list[Figure]) -> Image.Image:
    """Lay figures out in rows under a heading."""
    y = bottom = _MARGIN + 62
    places, x, right = [], _MARGIN, 560
    # Room for the longest caption under a narrow photo.
    least = round(_font(14).getlength("Offset 888 px right, 888 px down")) + 1
    for figure in figures:
        width = max(figure.image.width, least)
        if x + width > _PAGE_WIDTH:
            x, y = _MARGIN, bottom + _MARGIN
        places.append((x, y, width))
        right = max(right, x + width)
        bottom = max(bottom, y + figure.image.height + _GAP + _LINE * len(figure.caption))
        x += width + 2 * _GAP

    image = Image.new("RGB", (right + _MARGIN, bottom + _MARGIN - _GAP), "white")
    _write(image, (_MARGIN, _MARGIN - 2, right - _MARGIN), title, 22, _INK)
    _write(image, (_MARGIN, _MARGIN + 29, right - _MARGIN), subtitle, 15, _GREY)
    for figure, (x, y, width) in zip(figures, places, strict=True):
        image.paste(figure.image, (x, y))
        for row, line in enumerate(figure.caption):
            top = y + figure.image.height + _GAP + row * _LINE
            _write(image, (x, top, width), line, *((14, _GREY) if row else (15, _INK)))
    return image


def _write(image: Image.Image, room: tuple[int, int, int], text: str, size: int, ink: str) -> None:
    """Write one line in the `room` (x, y, width), cutting out its middle if it is too long."""
    x, y, width = room
    font = _font(size)
    text = line = "".join(letter if letter.isprintable() else " " for letter in text)
    keep = min(len(text), width) // 2
    while font.getlength(line) > width:
        keep -= 1
        line = f"{text[:keep]}...{text[len(text) - keep :]}"
    ImageDraw.Draw(image).text((x, y), line, ink, font)


@functools.cache
def _font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    for name in _FONTS:
        with suppress(OSError):
            return ImageFont.truetype(name, size)
    return ImageFont.load_default(size)
