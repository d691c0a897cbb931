"""The library's modules that need no TensorFlow, imported without the package's `__init__`."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec, module_from_spec

_PACKAGE = "keras_cooc"


@contextmanager
def _bare_package() -> Iterator[None]:
    """Let `from keras_cooc import MODULE` skip `__init__`, which registers the Keras layers.

    The modules are private copies: a later `import keras_cooc` starts afresh.
    """
    spec = None if _PACKAGE in sys.modules else find_spec(_PACKAGE)
    if spec is None:
        yield
        return
    sys.modules[_PACKAGE] = module_from_spec(spec)
    try:
        yield
    finally:
        for name in [name for name in sys.modules if name.partition(".")[0] == _PACKAGE]:
            del sys.modules[name]


with _bare_package():
    from keras_cooc import cache, settings
    from keras_cooc.system import storage, text

__all__ = ["cache", "settings", "storage", "text"]
