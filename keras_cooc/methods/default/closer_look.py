"""Whether to look closer at the subject, judged on a few photos before the rest are seen."""

from collections import defaultdict

import numpy as np
from sklearn.preprocessing import normalize

from keras_cooc.features.extraction import Features
from keras_cooc.methods.job import Choice, choice

PILOT_PHOTOS = 160
# The pilot ends after this many, unless the lead in standard errors is in the range below.
_FIRST_PHOTOS = 64
_UNCLEAR = (0.0, 2.0)
# With many classes, the pilot takes this many photos from each of some.
_PHOTOS_A_CLASS = 6
# By how many standard errors the closer look must lead, with no photos and with a whole pilot. It
# gains more on small subjects than it loses elsewhere, and costs little when photos are few.
_LEAD_NEEDED = (-0.5, 1.5)


def judge(whole: Features, close: Features, seed: int) -> Choice:
    """Compare two views of the same training photos, by how far each photo's own class leads."""
    for size in (_FIRST_PHOTOS, PILOT_PHOTOS):
        rows = _pilot(whole, size, seed)
        if len(set(whole.labels[rows])) < 2:
            return choice("the closer look", True, "too few photos to measure it")
        gains = _margins(close.take(rows)) - _margins(whole.take(rows))
        error = gains.std(ddof=1) / len(rows) ** 0.5 + 1e-9
        lead = whole.devices.ask_chief((gains.mean() / error).item)
        if not _UNCLEAR[0] < lead < _UNCLEAR[1]:
            break
    used = bool(lead > np.interp(len(rows), (0, PILOT_PHOTOS), _LEAD_NEEDED))
    finding = (
        f"{np.mean(gains > 0):.0%} of {len(rows)} trial photos stood out more from other classes"
    )
    return choice("the closer look", used, finding)


def _pilot(features: Features, size: int, seed: int) -> np.ndarray:
    """Draw rows, none of them from one group as another, and at least two of any class."""
    by_class: dict[str, dict[object, int]] = defaultdict(dict)
    for row in np.random.default_rng(seed).permutation(len(features)):
        sample = features.samples[row]
        if not sample.mirrored:
            by_class[sample.example.label].setdefault(sample.example.group or sample.key, row)
    each = max(_PHOTOS_A_CLASS, -(-size // len(by_class)))
    rows: list[int] = []
    for groups in by_class.values():
        if len(groups) > 1 and len(rows) < size:
            rows += list(groups.values())[:each]
    return np.array(rows, int)


def _margins(photos: Features) -> np.ndarray:
    """Return each photo's mean cosine with its classmates, less that with the likeliest rival."""
    photos.fill()
    labels = photos.labels
    vectors = normalize(photos.read(range(len(photos)), ["pooled"])["pooled"])
    vectors = normalize(vectors - vectors.mean(0))
    cosines = vectors @ vectors.T
    np.fill_diagonal(cosines, 0)
    own = labels[:, None] == np.arange(labels.max() + 1)
    means = cosines @ own / (own.sum(0) - own)
    return means[own] - np.where(own, -1, means).max(1)
