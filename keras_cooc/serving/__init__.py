"""Exporting a classifier for TensorFlow Serving."""

from keras_cooc.serving.versions import Export, export

__all__ = ["Export", "export"]
