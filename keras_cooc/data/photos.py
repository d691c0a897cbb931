"""Reading one photo as the upright RGB picture that it shows."""

import math
import os
from contextlib import closing

import numpy as np
from pi_heif import HeifImageFile, is_supported
from PIL import ExifTags, Image, UnidentifiedImageError

from keras_cooc.data.listing import Box
from keras_cooc.errors import PhotoError
from keras_cooc.system.parallel import Budget
from keras_cooc.system.process import Override

MAX_PIXELS = 200_000_000
_LARGE = 4_000_000
# The pixels that all threads together may hold at full size.
_DECODING = Budget(120_000_000)

# Content decides among these, not the file's name. Pillow knows others, one of which (EPS) would
# run Ghostscript on a scraped file.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "JPEG2000", "PPM")
_TOO_LARGE = f"it is above the limit of {MAX_PIXELS // 10**6} megapixels"
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

# Pillow's own limit warns from 89 megapixels and refuses from 179, which is less than phones take.
# It has no other switch than this global one.
_OUR_LIMIT = Override[int | None](
    lambda: Image.MAX_IMAGE_PIXELS,
    lambda limit: setattr(Image, "MAX_IMAGE_PIXELS", limit),
    lambda theirs: theirs and max(theirs, MAX_PIXELS),
)


def read_photo(
    source: str | os.PathLike[str] | np.ndarray | Image.Image,
    min_side: int | None = None,
    box: Box | None = None,
) -> np.ndarray:
    """Return a photo as upright RGB, uint8 (height, width, 3). Safe to call from many threads.

    Args:
        source: A file, a Pillow image, or an array of grey, RGB or RGBA values from 0 to 255. What
            is transparent is shown over white.
        min_side: Lets a JPEG be decoded smaller, which is much faster: by the largest ratio of 8,
            4 and 2 for which the shorter side (of the box, if any) is at least `ratio * min_side`.
            What is still above 4 megapixels is shrunk, but no side below `4 * min_side`.
        box: (x0, y0, x1, y1) to crop to, in pixels of the upright photo at full size.

    Raises:
        PhotoError: The photo is missing, damaged, not a photo, or above 200 megapixels.

    Returns:
        The pixels.

    Example:
        >>> read_photo("photo.jpg", box=(0, 0, 40, 30)).shape
        (30, 40, 3)
    """
    try:
        with _OUR_LIMIT:
            return _read(source, min_side, box)
    except Exception as error:  # Decoders meet damage with errors of many types.
        name = "the array" if isinstance(source, np.ndarray) else source
        raise PhotoError(f"Cannot read {name}: {_reason(error)}.") from error


def _read(
    source: str | os.PathLike[str] | np.ndarray | Image.Image, min_side: int | None, box: Box | None
) -> np.ndarray:
    if isinstance(source, np.ndarray):
        return _to_rgb(_crop(_from_array(source), box), min_side)
    if isinstance(source, Image.Image):
        return _to_rgb(_crop(_upright(source), box), min_side)
    with _open(source) as image:
        if image.width * image.height > MAX_PIXELS:
            raise ValueError(_TOO_LARGE)
        ratio = _decode_smaller(image, min_side, box) if min_side else 1
        with _DECODING.share(image.width * image.height), closing(image):
            return _to_rgb(_crop(_upright(image), box, ratio), min_side)


def _open(path: str | os.PathLike[str]) -> Image.Image:
    """Open HEIC by its plugin's class, since registering that would change Pillow for everyone."""
    try:
        return Image.open(path, formats=_FORMATS)
    except UnidentifiedImageError:
        if not is_supported(os.fspath(path)):
            raise
    return HeifImageFile(os.fspath(path))


def _upright(image: Image.Image) -> Image.Image:
    """Pillow's `exif_transpose` also writes the other tags anew, and fails on any that is odd."""
    image.load()  # which turns a TIFF, and removes its tag
    turn = _TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    return image if turn is None else image.transpose(turn)


def _reason(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return "there is not enough memory for it"
    if isinstance(error, UnidentifiedImageError):
        return "it is empty, damaged or not a photo"
    if isinstance(error, Image.DecompressionBombError | Image.DecompressionBombWarning):
        return _TOO_LARGE
    return (getattr(error, "strerror", None) or str(error)).strip(" .\n")


def _from_array(pixels: np.ndarray) -> Image.Image:
    if pixels.ndim == 3 and pixels.shape[2] == 1:
        pixels = pixels[..., 0]
    if pixels.ndim < 2 or pixels.shape[2:] not in [(), (3,), (4,)] or not pixels.size:
        raise ValueError(f"expected (height, width) and 1, 3 or 4 channels, got {pixels.shape}")
    if pixels.shape[0] * pixels.shape[1] > MAX_PIXELS:
        raise ValueError(_TOO_LARGE)
    if pixels.dtype.kind not in "uif":
        raise ValueError(f"expected numbers from 0 to 255, got {pixels.dtype}")
    if pixels.dtype != np.uint8:
        low, high = pixels.min(), pixels.max()
        if not 0 <= low <= high <= 255:
            raise ValueError(f"expected values from 0 to 255, got {low:g} to {high:g}")
        if pixels.dtype.kind == "f" and 0 < high <= 1:
            raise ValueError("expected values from 0 to 255, got none above 1; multiply by 255")
        pixels = np.rint(pixels).astype(np.uint8)
    return Image.fromarray(pixels)


def _decode_smaller(image: Image.Image, min_side: int, box: Box | None) -> int:
    """Ask the decoder of a JPEG for a smaller picture, and return the ratio."""
    if image.format not in ("JPEG", "MPO"):
        return 1
    width, height = image.size
    side: float = min(width, height)
    if box:
        on_its_side = image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        x0, y0, x1, y1 = _clip(box, (height, width) if on_its_side else (width, height))
        side = min(x1 - x0, y1 - y0)
    ratio = next((ratio for ratio in (8, 4, 2) if side >= ratio * min_side), 1)
    drafted = image.draft(None, (width // ratio, height // ratio))
    return ratio if drafted else 1


def _clip(box: Box, size: tuple[int, int]) -> Box:
    x0, y0, x1, y1 = max(box[0], 0), max(box[1], 0), min(box[2], size[0]), min(box[3], size[1])
    if x0 >= x1 or y0 >= y1:
        raise ValueError("its box holds no part of it")
    return x0, y0, x1, y1


def _crop(image: Image.Image, box: Box | None, ratio: int = 1) -> Image.Image:
    if box is None:
        return image
    x0, y0, x1, y1 = _clip(box, (image.width * ratio, image.height * ratio))
    return image.crop((x0 // ratio, y0 // ratio, math.ceil(x1 / ratio), math.ceil(y1 / ratio)))


def _to_rgb(image: Image.Image, min_side: int | None) -> np.ndarray:
    if image.mode.startswith("I;16") or (image.mode == "I" and image.format == "PPM"):
        # Pillow's own conversion clips 16-bit grey instead of scaling it.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    elif image.mode in ("I", "F"):
        raise ValueError("its 32-bit values have no set white; save it with 8 or 16 bits")
    mode = "RGBA" if image.has_transparency_data else "RGB"
    if image.mode != mode:
        image = image.convert(mode)
    if min_side and image.width * image.height > _LARGE:
        scale = min(1, 4 * min_side / min(image.size))
        size = round(scale * image.width), round(scale * image.height)
        image = image.resize(size, Image.Resampling.BILINEAR)
    if mode == "RGBA":
        image = Image.alpha_composite(Image.new(mode, image.size, "white"), image).convert("RGB")
    return np.array(image)
