import numpy as np
from PIL import Image

from keras_cooc import pixels


def test_resize_is_pillows_and_cuts_off_no_edge():
    photo = np.random.default_rng(0).integers(64, 192, (90, 250, 3), np.uint8)
    expected = Image.fromarray(photo).resize((40, 40), Image.BICUBIC)
    np.testing.assert_allclose(pixels.load(photo, 40), expected, atol=1.5)


def test_gather_takes_one_photo_or_many(tiny_photos):
    array = np.zeros((4, 5, 3), np.uint8)
    assert len(pixels.gather(array)) == 1
    assert len(pixels.gather(np.stack([array] * 2))) == 2
    assert pixels.gather("absent.jpg") == ["absent.jpg"]
    assert len(pixels.gather([array, Image.fromarray(array), tiny_photos / "test"])) == 11


def test_a_pillow_image_is_read_as_the_picture_that_it_shows():
    (photo,) = pixels.gather(Image.new("RGB", (9, 9), (255, 0, 51)).convert("P"))
    np.testing.assert_allclose(pixels.load(photo, 4)[0, 0], [255, 0, 51], atol=0.01)
    assert pixels.path_of(photo) is None
