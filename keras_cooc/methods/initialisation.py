"""Filters found in the training photos' maps, without their labels."""

import math
import warnings
from collections.abc import Iterable

import numpy as np
from sklearn.cluster import KMeans, kmeans_plusplus
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import normalize

from keras_cooc.distribute.devices import Arrays
from keras_cooc.features.extraction import Features
from keras_cooc.layers import CoOccurrenceBlock
from keras_cooc.layers.affine import Affine
from keras_cooc.settings import Settings

# A part's filter fires on cells whose cosine with it is above about this.
PART_THRESHOLD = 0.3
_PHOTOS = 400
_CELLS = 16_000


def initialise(block: CoOccurrenceBlock, features: Features, name: str, settings: Settings) -> None:
    """Set `block`'s convolution from the maps called `name`, as `settings.blocks.start` says."""
    options = settings.blocks
    if options.start == "he":
        return
    gate = "gate" if "gate" in features.shapes else None
    cells = sample_cells(features, [name], gate, settings.seed)[name]
    mean = cells.mean(0)
    if options.start == "parts":
        kernel, threshold = _parts(cells - mean, options.filters, settings.seed), PART_THRESHOLD
    else:
        kernel, threshold = _principal(cells - mean, options.filters, options.relu), 0.0
    bias = -mean @ kernel
    if options.relu:
        bias -= threshold
    block.convolution.set_weights([kernel[None, None], bias])


def sample_cells(
    features: Features, names: Iterable[str], gate: str | None, seed: int, power: float = 1.0
) -> Arrays:
    """Draw the same cells of some photos' named maps, in proportion to a power of the gate."""
    random, names = np.random.default_rng(seed), list(names)
    some = features.take(random.permutation(len(features))[:_PHOTOS])
    drawn = []
    for batch in some.batches([*names, gate] if gate else names):
        photos, height, width, _ = batch[names[0]].shape
        weights = batch[gate].ravel() ** power if gate else np.ones(photos * height * width)
        shares = weights.astype(np.float64) / weights.sum(dtype=np.float64)
        rows = random.choice(len(shares), math.ceil(_CELLS * photos / len(some)), p=shares)
        drawn.append({name: batch[name].reshape(len(shares), -1)[rows] for name in names})
    return {name: np.concatenate([each[name] for each in drawn]) for name in names}


def cluster_directions(cells: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Return the unit centres (channels, count) of clusters of the cells' directions."""
    cells = normalize(cells)
    # Seeding is the slower half of k-means, and a fraction of the cells serves it as well.
    seeds, _ = kmeans_plusplus(cells[::8], count, random_state=seed)
    with warnings.catch_warnings():
        # A few plain photos can have fewer distinct cells than clusters, which does no harm.
        warnings.simplefilter("ignore", ConvergenceWarning)
        clusters = KMeans(count, init=seeds, max_iter=20, random_state=seed).fit(cells)
    return normalize(clusters.cluster_centers_).T


def whitening(cells: np.ndarray, count: int) -> Affine:
    """Return the map to at most `count` principal components, each of unit variance."""
    mean = cells.mean(0)
    variances, axes = _principal_axes(cells - mean)
    kernel = axes[:, :count] / np.sqrt(variances[:count])
    return kernel, -mean @ kernel


def _parts(cells: np.ndarray, filters: int, seed: int) -> np.ndarray:
    """Return a filter for each cluster of directions, so that each map marks one kind of part."""
    length = np.linalg.norm(cells, axis=1).mean() + 1e-12
    return cluster_directions(cells, filters, seed) / length


def _principal_axes(cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the variances of centred cells, from the largest down, and their axes."""
    variances, axes = np.linalg.eigh(cells.T @ cells / len(cells))
    return np.maximum(variances[::-1], 1e-6 * variances[-1] + 1e-12), axes[:, ::-1]


def _principal(cells: np.ndarray, filters: int, relu: bool) -> np.ndarray:
    """Return the principal directions, half whitened. Under a ReLU each comes in both signs."""
    variances, axes = _principal_axes(cells)
    kernel = axes * (variances * variances[0]) ** -0.25
    if relu:
        kernel = np.stack([kernel, -kernel], axis=-1).reshape(len(kernel), -1)
    return np.pad(kernel, [(0, 0), (0, filters)])[:, :filters]
