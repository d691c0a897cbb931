"""Setting a block's 1×1 convolution from the training photos' maps, without their labels."""

import math
import warnings

import numpy as np
import scipy.linalg
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import normalize

from keras_cooc.features.extraction import Features
from keras_cooc.layers import CoOccurrenceBlock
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
    cells = _sample(features, name, np.random.default_rng(settings.seed))
    mean = cells.mean(0)
    if options.start == "parts":
        kernel, threshold = _parts(cells - mean, options.filters, settings.seed), PART_THRESHOLD
    else:
        kernel, threshold = _principal(cells - mean, options.filters, options.relu), 0.0
    bias = -mean @ kernel
    if options.relu:
        bias -= threshold
    block.convolution.set_weights([kernel[None, None], bias])


def _parts(cells: np.ndarray, filters: int, seed: int) -> np.ndarray:
    """Return a filter for each cluster of directions, so that each map marks one kind of part."""
    with warnings.catch_warnings():
        # A few plain photos can have fewer distinct cells than filters, which does no harm.
        warnings.simplefilter("ignore", ConvergenceWarning)
        clusters = KMeans(filters, n_init=1, max_iter=20, random_state=seed).fit(normalize(cells))
    length = np.linalg.norm(cells, axis=1).mean() + 1e-12
    return normalize(clusters.cluster_centers_).T / length


def _principal(cells: np.ndarray, filters: int, relu: bool) -> np.ndarray:
    """Return the principal directions, half whitened. Under a ReLU each comes in both signs."""
    variances, axes = scipy.linalg.eigh(cells.T @ cells / len(cells), driver="evd")
    variances = np.maximum(variances[::-1], 1e-6 * variances[-1] + 1e-12)
    kernel = axes[:, ::-1] * (variances * variances[0]) ** -0.25
    if relu:
        kernel = np.stack([kernel, -kernel], axis=-1).reshape(len(kernel), -1)
    return np.pad(kernel, [(0, 0), (0, filters)])[:, :filters]


def _sample(features: Features, name: str, random: np.random.Generator) -> np.ndarray:
    """Draw cells (count, channels) of some photos' maps, in proportion to the gate if any."""
    some = features.take(random.permutation(len(features))[:_PHOTOS])
    drawn = []
    for batch in some.batches({name, "gate"} & features.shapes.keys()):
        cells = batch[name].reshape(-1, batch[name].shape[-1])
        weights = batch.get("gate", np.ones(len(cells))).ravel().astype(np.float64)
        count = math.ceil(_CELLS * len(batch[name]) / len(some))
        drawn.append(random.choice(cells, count, p=weights / weights.sum()))
    return np.concatenate(drawn)
