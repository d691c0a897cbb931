"""Tell look-alike classes apart with co-occurrence features and local-feature models."""

from keras_cooc.layers.block import CoOccurrenceBlock
from keras_cooc.layers.cooccurrence import CoOccurrence

__all__ = ["CoOccurrence", "CoOccurrenceBlock"]
