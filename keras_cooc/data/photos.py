"""Reading one photo as the upright RGB picture that it shows."""

import io
import math
import os
from pathlib import Path
from typing import IO

import numpy as np
from pi_heif import HeifImageFile, is_supported
from PIL import ExifTags, Image, PngImagePlugin, UnidentifiedImageError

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
_END = b"\xff\xd9"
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
# Likewise, it refuses a PNG with over 1 MB of profile or text, which editors do write.
_OUR_PROFILE_LIMIT = Override[int](
    lambda: PngImagePlugin.MAX_TEXT_CHUNK,
    lambda limit: setattr(PngImagePlugin, "MAX_TEXT_CHUNK", limit),
    lambda theirs: max(theirs, 2**26),
)
# In Pillow's usual blocks of 16 MB, each thread would keep the memory of its largest photo.
_OUR_BLOCKS = Override[int](
    Image.core.get_block_size, Image.core.set_block_size, lambda theirs: max(theirs, 2**28)
)
# What cameras put into a file of 16 bits without saying so.
GREY_DEPTHS = (8, 10, 12, 14, 16)

Source = str | os.PathLike[str] | bytes | IO[bytes] | np.ndarray | Image.Image


def read_photo(
    source: Source,
    min_side: int | None = None,
    box: Box | None = None,
) -> np.ndarray:
    """Return a photo as upright RGB, uint8 (height, width, 3). Safe to call from many threads.

    Args:
        source: A file by its path, its bytes or open; a Pillow image; or an array of grey, RGB or
            RGBA values from 0 to 255. What is transparent is shown over white.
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
        with _OUR_LIMIT, _OUR_PROFILE_LIMIT, _OUR_BLOCKS:
            return _read(source, min_side, box)
    except Exception as error:  # Decoders meet damage with errors of many types.
        name = (
            "the array" if isinstance(source, np.ndarray) else getattr(source, "name", "the photo")
        )
        name = source if isinstance(source, str | os.PathLike) else name
        raise PhotoError(f"Cannot read {name}: {_reason(error)}.") from error


def _read(source: Source, min_side: int | None, box: Box | None) -> np.ndarray:
    if isinstance(source, np.ndarray):
        return _to_rgb(_crop(_from_array(source), box), min_side)
    if isinstance(source, Image.Image):
        return _to_rgb(_crop(_upright(source), box), min_side)
    if isinstance(source, str | os.PathLike):
        with Path(source).expanduser().open("rb") as file:
            return _read_file(file, min_side, box)
    content = source.read() if hasattr(source, "read") else source
    return _read_file(io.BytesIO(content), min_side, box)


def _read_file(file: IO[bytes], min_side: int | None, box: Box | None) -> np.ndarray:
    image = _open(file)
    if image.width * image.height > MAX_PIXELS:
        raise ValueError(_TOO_LARGE)
    ratio = _decode_smaller(image, min_side, box) if min_side else 1
    try:
        with _DECODING.share(image.width * image.height):
            pixels = _to_rgb(_crop(_upright(image), box, ratio), min_side)
            image.close()  # which frees its memory before another thread takes its share
            return pixels
    except OSError:
        if whole := _with_end_marker(file):
            return _read_file(io.BytesIO(whole), min_side, box)
        raise


def _with_end_marker(file: IO[bytes]) -> bytes | None:
    """Return a JPEG that lacks only its end marker, with that; and for any other file, None.

    The decoder makes up what is missing, so the picture is whole if what follows cannot change it.
    """
    file.seek(0)
    if (content := file.read(2)) != b"\xff\xd8" or (content := content + file.read()).endswith(
        _END
    ):
        return None

    def decoded(padding: bytes) -> int:
        image = Image.open(io.BytesIO(content + padding * 64 + _END), formats=["JPEG"])
        with _DECODING.share(image.width * image.height):
            return hash(image.tobytes())

    return content + _END if len({*map(decoded, (b"", b"\x5a", b"\xc3"))}) == 1 else None


def _open(file: IO[bytes]) -> Image.Image:
    """Open HEIC by its plugin's class, since registering that would change Pillow for everyone."""
    try:
        return Image.open(file, formats=_FORMATS)
    except UnidentifiedImageError:
        file.seek(0)
        if not is_supported(file):
            raise
    return HeifImageFile(file)


def _orientation(image: Image.Image) -> int:
    try:
        return image.getexif().get(ExifTags.Base.Orientation, 1)
    except Exception:  # Corrupt tags, in any of many ways, leave the picture whole.
        return 1


def _upright(image: Image.Image) -> Image.Image:
    """Pillow's `exif_transpose` also writes the other tags anew, and fails on any that is odd."""
    image.load()  # which turns a TIFF, and removes its tag
    turn, image = _TURNS.get(_orientation(image)), _eight_bits(image)
    return image if turn is None else image.transpose(turn)


def _eight_bits(image: Image.Image) -> Image.Image:
    """Scale deep grey, which Pillow clips: as a TIFF declares, or else as its brightest needs."""
    if not (image.mode.startswith("I;16") or (image.mode == "I" and image.format == "PPM")):
        return image
    values = np.asarray(image)
    (depth, *_) = getattr(image, "tag_v2", {}).get(ExifTags.Base.BitsPerSample, (16,))
    if depth == 16:
        depth = min(each for each in GREY_DEPTHS if int(values.max()) < 2**each)
    return Image.fromarray((values >> (depth - 8)).astype(np.uint8))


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
        on_its_side = _orientation(image) in (5, 6, 7, 8)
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
    if image.mode in ("I", "F"):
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
