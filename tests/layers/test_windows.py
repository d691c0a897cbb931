import numpy as np
import pytest
from PIL import Image

from keras_cooc.layers import SubjectWindow, Zoom


@pytest.mark.parametrize(
    "window", [(0, 0, 1, 1), (0.1, 0.3, 0.9, 0.55), (0.75, 0.0, 1.0, 0.25)], ids=str
)
def test_zoom_is_pillows_bicubic_resize_of_the_window(window):
    image = np.random.default_rng(0).uniform(0, 255, (40, 60)).astype("float32")
    top, left, bottom, right = window
    box = (left * 60, top * 40, right * 60, bottom * 40)
    expected = Image.fromarray(image).resize((20, 20), Image.BICUBIC, box=box)
    actual = Zoom(20)(image[None, :, :, None], np.array([window], "float32"))
    np.testing.assert_allclose(actual[0, :, :, 0], expected, atol=0.01)


def window_of(attention):
    return SubjectWindow()((attention / attention.mean())[None].astype("float32")).numpy()[0]


@pytest.mark.parametrize(("row", "column"), [(0, 0), (10, 3), (5, 5), (4, 10)])
def test_window_closes_in_on_a_small_subject_even_at_the_edge(row, column):
    attention = np.ones((11, 11))
    attention[row, column] = 50
    top, left, bottom, right = window_of(attention)
    assert 0 <= top <= row / 11 + 1e-6 and (row + 1) / 11 - 1e-6 <= bottom <= 1
    assert 0 <= left <= column / 11 + 1e-6 and (column + 1) / 11 - 1e-6 <= right <= 1
    assert (bottom - top) * (right - left) < 0.1


def test_window_is_the_whole_photo_when_nothing_stands_out():
    np.testing.assert_allclose(window_of(np.ones((8, 8))), [0, 0, 1, 1], atol=1e-6)
