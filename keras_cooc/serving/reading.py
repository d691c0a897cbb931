"""From a batch of files to a model's input within a graph, with an error for each bad file."""

from collections.abc import Callable
from functools import partial

import tensorflow as tf

from keras_cooc import pixels
from keras_cooc.data.photos import MAX_PIXELS
from keras_cooc.serving import formats
from keras_cooc.serving.binary import holds
from keras_cooc.serving.orientation import upright

# Only a JPEG can be decoded at a reduced size. The others take a server's memory in full.
_MAX_UNREDUCED = 50_000_000

UNSUPPORTED = "unsupported: not a JPEG, PNG, GIF or BMP of a kind that the server reads"
DAMAGED = "damaged: cut off, or not a valid photo"
TOO_LARGE = "too large: above the limit of {} megapixels"

_FORMATS = {
    b"\xff\xd8\xff": (formats.jpeg, MAX_PIXELS),
    b"\x89PNG\r\n\x1a\n": (formats.png, _MAX_UNREDUCED),
    b"GIF8": (formats.gif, _MAX_UNREDUCED),
    b"BM": (formats.bmp, _MAX_UNREDUCED),
}

Reading = tuple[tf.Tensor, tf.Tensor]


def read_files(files: tf.Tensor, side: int) -> Reading:
    """Return what `pixels.load` gives for each file, (batch, side, side, 3), and errors (batch,).

    A file that cannot be read gets a black square. The error of any other is empty.
    """
    specs = (tf.TensorSpec([side, side, 3]), tf.TensorSpec([], tf.string))
    with tf.device("CPU"):
        return tf.map_fn(
            partial(_read, side=side), files, fn_output_signature=specs, parallel_iterations=4
        )


def _read(file: tf.Tensor, side: int) -> Reading:
    def refuse(error: tf.Tensor | str) -> Reading:
        return tf.zeros([side, side, 3]), tf.convert_to_tensor(error)

    def read_as(read_header: Callable[[tf.Tensor, int], formats.Header], limit: int) -> Reading:
        header = read_header(file, side)
        area = tf.minimum(header.height, limit + 1) * header.width  # within 64 bits
        error = tf.where(area > limit, TOO_LARGE.format(limit // 10**6), "")
        error = tf.where(area == 0, DAMAGED, tf.where(header.supported, error, UNSUPPORTED))

        def decode() -> Reading:
            picture = header.decode()
            return tf.cond(
                tf.size(picture) > 0,
                lambda: (upright(pixels.resize(picture, side), header.orientation), error),
                lambda: refuse(DAMAGED),
            )

        return tf.cond(error == "", decode, lambda: refuse(error))

    cases = [(holds(file, 0, magic), partial(read_as, *row)) for magic, row in _FORMATS.items()]
    return tf.case(cases, default=lambda: refuse(UNSUPPORTED))
