"""Resizing a transformer's table of positions exactly as PyTorch does.

TensorFlow's cubic is another, and would move the patch tokens by 10–39%.
"""

import numpy as np
from PIL import Image


def resized(table: np.ndarray, side: int, antialias: bool = False) -> np.ndarray:
    """Resize a square grid of rows to (side², width), by bicubic interpolation."""
    old = round(len(table) ** 0.5)
    taps = _antialiased_taps(old, side) if antialias else _plain_taps(old, side)
    # In float64, so that the result does not depend on the BLAS kernel.
    return (np.kron(taps, taps) @ table).astype(np.float32)


def _plain_taps(old: int, side: int) -> np.ndarray:
    """PyTorch's cubic has a = −0.75 and half-pixel centres, and is clamped at the edges."""
    centres = ((np.arange(side) + 0.5) * old / side - 0.5)[:, None]
    cells = np.floor(centres).astype(int) + np.arange(-1, 3)
    x = np.abs(centres - cells)
    values = np.where(x <= 1, (1.25 * x - 2.25) * x * x + 1, -0.75 * (((x - 5) * x + 8) * x - 4))
    taps = np.zeros((side, old))
    np.add.at(taps, (np.arange(side)[:, None], cells.clip(0, old - 1)), values)
    return taps


def _antialiased_taps(old: int, side: int) -> np.ndarray:
    """With antialiasing, PyTorch's cubic is Pillow's."""
    identity = Image.fromarray(np.eye(old, dtype=np.float32))
    return np.asarray(identity.resize((old, side), Image.Resampling.BICUBIC), np.float64)
