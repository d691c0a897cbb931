"""Building and running our own models under Keras's defaults, whatever the caller has set."""

from collections.abc import Iterator
from contextlib import contextmanager

import keras

from keras_cooc.system.process import Override

_FLOAT32 = Override(keras.config.floatx, keras.config.set_floatx, lambda _: "float32")
_CHANNELS_LAST = Override(
    keras.config.image_data_format, keras.config.set_image_data_format, lambda _: "channels_last"
)


@contextmanager
def keras_defaults() -> Iterator[None]:
    """Use float32 and channels last for a while. Keras keeps a dtype policy for each thread."""
    policy = keras.config.dtype_policy()
    with _FLOAT32, _CHANNELS_LAST:
        keras.config.set_dtype_policy("float32")
        try:
            yield
        finally:
            keras.config.set_dtype_policy(policy)
