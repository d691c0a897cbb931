import numpy as np
import pytest
from PIL import Image

from keras_cooc.reports import drawing
from keras_cooc.reports.evidence import Pair


def pair_at(row, column, offset=(0, 0)):
    """Cells are 50 by 25 pixels, from (1200, 600)."""
    heatmaps = np.zeros((2, 8, 8), np.float32)
    heatmaps[:, row, column] = 1
    peak = (1225 + 50 * column, 612.5 + 25 * row)
    return Pair(0, (0, 1), 0.5, offset, heatmaps, (1200, 600, 1600, 800), (peak, peak))


@pytest.mark.parametrize(("row", "column"), [(0, 0), (2, 5), (7, 7)])
@pytest.mark.parametrize("part", [(1000, 500, 1800, 900), (1100, 550, 1700, 850)])
def test_the_tint_is_centred_on_its_cell(row, column, part):
    pair = pair_at(row, column)
    canvas = drawing.Canvas(Image.new("RGB", (800, 400), "grey"), (1000, 500, 1800, 900))
    drawn = np.asarray(canvas.fitted((400, 400), part).overlay(pair, 0), float)
    amber = drawn[..., 0] - drawn[..., 2]
    ys, xs = np.indices(amber.shape) + 0.5
    centre = np.array([np.average(xs, weights=amber), np.average(ys, weights=amber)])
    np.testing.assert_allclose(part[:2] + centre * (part[2] - part[0]) / 400, pair.peaks[0], atol=1)


def test_offsets_are_put_in_words():
    assert drawing.describe_offset(pair_at(0, 0)) == "No offset"
    assert drawing.describe_offset(pair_at(0, 0, (-12.4, 30))) == "Offset 12 px left, 30 px down"
    assert drawing.describe_offset(pair_at(0, 0, (0, -8))) == "Offset 8 px up"
