"""Choosing how far from every training photo a photo must be, to be of something else."""

import numpy as np

from keras_cooc.heads.wccn import exemplar_rows
from keras_cooc.layers import Familiarity

# About how many photos are kept, and how many of each class at least.
_PHOTOS, _EACH = 4096, 4
_FEWEST_GROUPS = 9
# A strange photo has this share of the cosine that all but a twentieth of the known ones reach.
_STRANGE = 0.75


def fit(
    vectors: np.ndarray, labels: np.ndarray, groups: np.ndarray, source_size: int
) -> Familiarity | None:
    """Return the layer for these `twins.shortened` vectors, or None if they are too few."""
    _, labels = np.unique(labels, return_inverse=True)
    rows = exemplar_rows(labels, max(_EACH, _PHOTOS // (labels.max() + 1)))
    kept, groups = vectors[rows].astype(np.float32), groups[rows]
    if not kept.size or len(set(groups)) < _FEWEST_GROUPS:
        return None
    some = slice(None, None, -(-len(rows) // 1024))
    nearest = np.where(groups[some, None] == groups, -1, kept[some] @ kept.T).max(1)
    low, usual = np.quantile(nearest, [0.05, 0.25]).tolist()
    layer = Familiarity(len(kept), kept.shape[1], source_size, _STRANGE * low, usual)
    layer.vectors.assign(kept.T)
    return layer
