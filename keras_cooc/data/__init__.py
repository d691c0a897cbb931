"""Reading photos, and listing them with their labels, whatever their source."""

from keras_cooc.data.datasets.cub import cub_boxes
from keras_cooc.data.files import find_photos
from keras_cooc.data.inspection import Survey, survey
from keras_cooc.data.listing import Example, Listing
from keras_cooc.data.photos import read_photo
from keras_cooc.data.sources import load
from keras_cooc.data.splits import folds, hold_out

__all__ = [
    "Example",
    "Listing",
    "Survey",
    "cub_boxes",
    "find_photos",
    "folds",
    "hold_out",
    "load",
    "read_photo",
    "survey",
]
