"""Several descriptors' cosine heads as one scorer, and enrolling into it.

The embedding is the descriptors side by side. Each has a layer of its name in the scorer, and its
statistics are kept under `NAME/`, but for the axes, which are large and which that layer holds.
"""

import keras
import numpy as np

from keras_cooc.distribute.devices import Arrays
from keras_cooc.heads import calibration, cosine, wccn
from keras_cooc.heads.readout import Readout, named_inputs
from keras_cooc.layers import DescriptorScores

# How far apart two machines may put one photo's unit descriptor.
_ROUNDING = 0.15


def scorer(descriptors: dict[str, Arrays], shared: Arrays) -> keras.Model:
    """Return the model from the embedding to logits.

    Args:
        descriptors: In the embedding's order: each one's statistics from `wccn.fit` and
            `cosine.small_class_statistics`, with the `weights` of its mean and its nearest photo.
        shared: For each class, its `biases`, and whether it is `corrected` for being small.
    """
    sizes = [len(each["centre"]) for each in descriptors.values()]
    inputs = named_inputs({"embedding": (sum(sizes),)})
    terms = []
    for (name, statistics), end, size in zip(
        descriptors.items(), np.cumsum(sizes).tolist(), sizes, strict=True
    ):
        layer = _layer(name, statistics, shared["corrected"])
        layer.biases.assign(shared["biases"] / len(descriptors))
        terms.append(layer(inputs["embedding"][:, end - size : end]))
    return keras.Model(inputs, sum(terms[1:], terms[0]), name="scorer")


def statistics(descriptors: dict[str, Arrays], shared: Arrays) -> Arrays:
    """Return what `enroll` needs of the arguments of `scorer`, as one flat mapping."""
    return shared | {
        f"{name}/{key}": array
        for name, own in descriptors.items()
        for key, array in own.items()
        if key != "axes"
    }


def enroll(
    readout: Readout,
    embeddings: np.ndarray,
    names: list[str],
    former: cosine.Former = (),
    keep: bool = True,
) -> Readout:
    """Add photos to the classes that they name, new or not. Without `keep`, drop all others."""
    old = readout.classes if keep else []
    descriptors = {}
    for name, (_, columns) in readout.terms.items():
        own, rows = _statistics_of(readout, name), embeddings[:, columns]
        classes, own["sums"], own["counts"] = cosine.joined(own, old, rows, names, former)
        if keep:
            own |= cosine.recentred(own, len(old))
        if "exemplars" in own:
            exemplars, owners = (rows @ own["axes"]).astype(np.float16), names
            if keep:
                earlier = np.array(old, object)[own["exemplar_labels"]]
                stay = _not_moved(own["exemplars"], earlier, exemplars, former)
                stay &= np.isin(earlier, classes)
                exemplars = np.concatenate([own["exemplars"][stay], exemplars])
                owners = [*earlier[stay], *names]
            labels = cosine.indices(owners, classes)
            kept = wccn.exemplar_rows(labels)
            own["exemplars"], own["exemplar_labels"] = exemplars[kept], labels[kept]
        descriptors[name] = own

    # That a new class has few photos says nothing of how often it will be met, and the fit could
    # not measure what a class so small needs. So it is as likely as the usual one, and corrected.
    shared = {
        "biases": np.full(len(classes), np.median(readout.statistics["biases"]), np.float32),
        "corrected": np.ones(len(classes), bool),
    }
    staying = [name for name in old if name in classes]
    for key, array in shared.items():
        array[cosine.indices(staying, classes)] = readout.statistics[key][
            cosine.indices(staying, old)
        ]
    decision = calibration.extend(readout.decision, readout.classes, classes)
    return Readout(
        classes,
        readout.encoder,
        scorer(descriptors, shared),
        decision,
        statistics(descriptors, shared),
    )


def class_means(readout: Readout) -> np.ndarray:
    """Return each class's mean embedding, under one cosine head or several."""
    prefixes = [f"{name}/" for name in readout.terms] or [""]
    sums = np.hstack([readout.statistics[f"{prefix}sums"] for prefix in prefixes])
    return sums / readout.statistics[f"{prefixes[0]}counts"][:, None]


def slopes(readout: Readout, label: int) -> np.ndarray:
    """Return how much each value of the embedding raises a class's score above the mean score.

    This takes a photo's whitened length to be that of the class means, and each class's nearest
    photo to be its mean. The scores are then linear.
    """
    parts = []
    for name, (layer, _) in readout.terms.items():
        own = _statistics_of(readout, name)
        lead = layer.directions.numpy()[:, label] - layer.directions.numpy().mean(1)
        whitened = lead + own["axes"] @ (lead @ own["axes"] * (own["gains"] - 1))
        parts.append(whitened * own["weights"].sum() / _whitened_means(own)[1].mean())
    return np.concatenate(parts)


def _not_moved(
    exemplars: np.ndarray, owners: np.ndarray, photos: np.ndarray, former: cosine.Former
) -> np.ndarray:
    """Return whether each exemplar stays: a photo that leaves its class takes its own along."""
    stay = np.ones(len(exemplars), bool)
    for row, name in former:
        own = np.flatnonzero(stay & (owners == name))
        distances = np.linalg.norm(exemplars[own] - photos[row].astype(np.float32), axis=1)
        # A larger class keeps only some of its photos, and this one need not be among them.
        if len(own) and (np.sum(owners == name) < wccn.EXEMPLARS or distances.min() < _ROUNDING):
            stay[own[distances.argmin()]] = False
    return stay


def _statistics_of(readout: Readout, name: str) -> Arrays:
    own = {
        key.removeprefix(f"{name}/"): array
        for key, array in readout.statistics.items()
        if key.startswith(f"{name}/")
    }
    return {**own, "axes": readout.scorer.get_layer(name).axes.numpy()}


def _whitened_means(statistics: Arrays) -> tuple[np.ndarray, np.ndarray]:
    """Return the whitened class means along the axes, and their whole lengths."""
    centred = statistics["sums"] / statistics["counts"][:, None] - statistics["centre"]
    along, gains = centred @ statistics["axes"], statistics["gains"]
    squares = np.square(centred).sum(1) + np.square(along) @ (gains**2 - 1)
    return along * gains, np.sqrt(squares.clip(1e-12))


def _layer(name: str, statistics: Arrays, corrected: np.ndarray) -> DescriptorScores:
    (size, rank), labels = statistics["axes"].shape, statistics.get("exemplar_labels")
    exemplars = [] if labels is None else np.bincount(labels).tolist()
    layer = DescriptorScores(len(corrected), rank, exemplars, name=name)
    layer.build((None, size))
    cosine.assign(layer, statistics)
    lengths = np.where(corrected, cosine.lengths(statistics), 1)
    of_mean, of_nearest = statistics["weights"]
    layer.mean_weights.assign(of_mean * lengths)
    if labels is not None:
        means, mean_lengths = (each[labels] for each in _whitened_means(statistics))
        centred = statistics["exemplars"] - statistics["centre"] @ statistics["axes"]
        deviations = centred * statistics["gains"] - means
        ratios, deviations = wccn.exemplar_terms(deviations, means, mean_lengths)
        layer.ratios.assign(ratios)
        layer.deviations.assign(deviations.T)
        layer.nearest_weights.assign(of_nearest * lengths)
    return layer
