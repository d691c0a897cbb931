"""Agreement with the stored outputs of bob.learn.em 3.3.1."""

from pathlib import Path

import numpy as np
import pytest
from sklearn.frozen import FrozenEstimator

from keras_cooc.gmm import UBM, ISVClassifier, MAPClassifier
from keras_cooc.gmm.mixture import Mixture
from keras_cooc.gmm.sessions import session_posterior, whiten
from keras_cooc.gmm.streams import image_statistics


class Reference(dict):
    def __init__(self, path, dtype, tolerance):
        with np.load(path) as arrays:
            super().__init__(arrays)
        self.dtype, self.tolerance = dtype, tolerance
        self.train, self.test = self.images("train"), self.images("test")
        self.labels = self["train_labels"].astype(int)
        self.ubm = FrozenEstimator(self.fit_ubm("ubm", steps=0))
        self.mixture = Mixture(self.ubm.weights_, self.ubm.means_, self.ubm.variances_)
        self.sigma = np.sqrt(self["ubm_variances"])

    def images(self, split):
        ends = np.cumsum(self[f"{split}_lengths"]).astype(int)
        return np.split(self[f"{split}_descriptors"].astype(self.dtype), ends[:-1])

    def fit_ubm(self, start, steps):
        starts = {f"{name}_init": self[f"{start}_{name}"] for name in Mixture._fields}
        return UBM(6, max_iter=steps, tol=0, **starts).fit(self.train)

    def fit_isv(self, start, iterations):
        model = ISVClassifier(self.ubm, rank=3, max_iter=iterations, subspace_init=self[start])
        return model.fit(self.train, self.labels)

    def check(self, actual, key):
        np.testing.assert_allclose(actual, self[key], rtol=0, atol=self.tolerance)


@pytest.fixture(scope="module", params=[("float64", 1e-8), ("float32", 1e-3)], ids=lambda p: p[0])
def bob(outputs, request):
    return Reference(outputs, *request.param)


@pytest.fixture(scope="module", params=["committed", "shared"])
def outputs(request):
    if request.param == "committed":
        return Path(__file__).with_name("bob.npz")
    return request.getfixturevalue("shared") / "reference" / "gmm_isv.npz"


@pytest.mark.parametrize("split", ["train", "test"])
def test_statistics(bob, split):
    images = bob.images(split)
    ((counts, deviations),) = image_statistics(bob.mixture, images)
    assert deviations.dtype == bob.dtype
    bob.check(counts, f"{split}_n")
    uncentred = deviations.numpy() * bob.sigma + counts.numpy()[..., None] * bob["ubm_means"]
    bob.check(uncentred, f"{split}_f")
    bob.check([bob.ubm.score(image) for image in images], f"{split}_mean_loglik")


@pytest.mark.parametrize("key", ["em1", "emk"])
def test_em_steps(bob, key):
    ubm = bob.fit_ubm("em_init", steps=1 if key == "em1" else int(bob["em_k"]))
    assert ubm.means_.dtype == bob.dtype
    for name in Mixture._fields:
        bob.check(getattr(ubm, f"{name}_"), f"{key}_{name}")


def test_map(bob):
    model = MAPClassifier(bob.ubm).fit(bob.train, bob.labels)
    bob.check(model.means_ + model.offsets_ * bob.sigma, "map_means")
    bob.check(model.decision_function(bob.test), "map_scores_norm")


@pytest.mark.parametrize("iterations", [1, 10])
def test_subspace_training(bob, iterations):
    subspace = bob.fit_isv("isv_U_init", iterations).subspace_
    assert subspace.dtype == bob.dtype
    bob.check(subspace, f"isv_U_iter{iterations}")


def test_converged_enrolment_and_scores(bob):
    model = bob.fit_isv("isv_U_fixed", 0)
    bob.check((model.offsets_ * bob.sigma).reshape(5, -1) / bob["isv_D"], "isv_z_converged")
    (statistics,) = image_statistics(bob.mixture, bob.test)
    factors, _ = session_posterior(whiten(model.subspace_, model.variances_), statistics)
    bob.check(factors, "isv_test_x")
    scores = model.decision_function(bob.test)
    assert scores.dtype == bob.dtype
    bob.check(scores, "isv_scores_converged_norm")
