"""Time the GMM estimators against scikit-learn and bob.learn.em, and at ten times the images.

    python benchmarks/gmm.py [--bob PYTHON]

PYTHON is the interpreter of an environment with bob.learn.em==3.3.1, scikit-learn==1.5.2 and
setuptools<81. Each contender runs in a process of its own, on the same synthetic descriptors and
from the same start.
Working memory is the rise in peak resident memory over the first call, which needs Linux.
"""

import argparse
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np

COMPONENTS, DIM, RANK = 512, 128, 64
EM_DESCRIPTORS, EM_STEPS = 100_000, 5
IMAGES, LENGTH, CLASSES = 200, 200, 100
RELEVANCE = 4.0


def make_problem():
    """Draw overlapping Gaussians, so that responsibilities are soft as on real descriptors."""
    rng = np.random.default_rng(0)
    centres = rng.normal(0, 0.4, (COMPONENTS, DIM))

    def draw(*shape):
        return rng.normal(centres[rng.integers(COMPONENTS, size=shape)])

    labels = np.arange(IMAGES) % CLASSES
    classes = rng.normal(0, 0.1, (CLASSES, 1, DIM))
    problem = {
        "descriptors": draw(EM_DESCRIPTORS),
        "images": draw(IMAGES, LENGTH) + classes[labels] + rng.normal(0, 0.1, (IMAGES, 1, DIM)),
        "weights": np.full(COMPONENTS, 1 / COMPONENTS),
        "means": rng.normal(centres, 0.3),
        "variances": np.ones((COMPONENTS, DIM)),
        "subspace": rng.normal(0, 0.1, (COMPONENTS * DIM, RANK)),
    }
    return {name: array.astype(np.float32) for name, array in problem.items()} | {"labels": labels}


def megabytes(field):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def clock(function, repeats=1):
    """Return the function's result and its shortest time."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = function()
        seconds.append(time.perf_counter() - start)
    return result, min(seconds)


def first_and_best(function, calls=3):
    """Return the result, and the first call's time and memory with the best time of all."""
    before = megabytes("VmRSS")
    result, first = clock(function)
    memory = megabytes("VmHWM") - before
    _, later = clock(function, calls - 1)
    return result, {"first": first, "best": min(first, later), "memory": memory}


def our_ubm(problem, steps):
    from keras_cooc.gmm import UBM

    starts = {f"{name}_init": problem[name] for name in ("weights", "means", "variances")}
    return UBM(COMPONENTS, max_iter=steps, tol=0, **starts)


def our_isv(problem, iterations):
    from sklearn.frozen import FrozenEstimator

    from keras_cooc.gmm import ISVClassifier

    ubm = FrozenEstimator(our_ubm(problem, 0).fit(problem["images"]))
    return ISVClassifier(ubm, RELEVANCE, RANK, iterations, problem["subspace"])


def run_our_em(problem):
    ubm, step = our_ubm(problem, EM_STEPS), our_ubm(problem, 1)
    _, figures = first_and_best(lambda: ubm.fit(problem["descriptors"]))
    _, seconds = clock(lambda: step.fit(problem["descriptors"]), 3)
    model = {"weights": ubm.weights_, "means": ubm.means_, "variances": ubm.variances_}
    return figures | model | {"step": seconds, "step_means": step.means_}


def run_scikit_learn(problem):
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.mixture import GaussianMixture

    warnings.simplefilter("ignore", ConvergenceWarning)
    gmm = GaussianMixture(
        COMPONENTS,
        covariance_type="diag",
        tol=0,
        max_iter=EM_STEPS,
        weights_init=problem["weights"],
        means_init=problem["means"],
        precisions_init=1 / problem["variances"],
    )
    _, figures = first_and_best(lambda: gmm.fit(problem["descriptors"]))
    assert gmm.means_.dtype == np.float32, "This scikit-learn has no float32 GaussianMixture"
    return figures | {"weights": gmm.weights_, "means": gmm.means_, "variances": gmm.covariances_}


def run_our_isv(problem):
    from keras_cooc.gmm import isv, sessions, streams
    from keras_cooc.gmm.mixture import Mixture

    images, labels = problem["images"], problem["labels"]
    _, fit = clock(lambda: our_isv(problem, 10).fit(images, labels), 2)
    model = our_isv(problem, 1).fit(images, labels)
    scores, scoring = clock(lambda: model.decision_function(images), 3)

    mixture = Mixture(model.weights_, model.means_, model.variances_)
    start = sessions.whiten(problem["subspace"], model.variances_)
    with isv.spooled(streams.image_statistics(mixture, images)) as spool:
        _, iteration = clock(lambda: isv.train(start, spool, labels, RELEVANCE, 1), 3)
    offsets = model.offsets_ * np.sqrt(model.variances_)
    times = {"fit": fit, "iteration": iteration, "scoring": scoring}
    return times | {"subspace": model.subspace_, "offsets": offsets, "scores": scores}


def run_bob(problem):
    """Bob is slow, so it takes one EM step and one ISV iteration, once, in its own float64."""
    from bob.train.em import GMMMachine, ISVMachine, linear_scoring

    labels = problem["labels"]
    problem = {name: array.astype(np.float64) for name, array in problem.items()}

    def machine():
        gmm = GMMMachine(
            COMPONENTS, max_fitting_steps=1, update_variances=True, update_weights=True
        )
        gmm.weights, gmm.means, gmm.variances = (
            problem[name].copy() for name in ("weights", "means", "variances")
        )
        return gmm

    stepped, step = clock(lambda: machine().fit(problem["descriptors"]))
    ubm = machine()
    statistics, summing = clock(lambda: ubm.stats_per_sample(problem["images"]))
    isv = ISVMachine(RANK, em_iterations=1, relevance_factor=RELEVANCE, ubm=ubm)
    isv.U = problem["subspace"]
    _, iteration = clock(lambda: isv.fit(statistics, labels))

    # Bob's quickest way: each image's session once, and then all scores in one call.
    def score():
        shifts = np.array([isv.estimate_ux([one]).reshape(ubm.shape) for one in statistics])
        return linear_scoring(ubm.means + problem["offsets"], ubm, statistics, shifts, True).T

    scores, scoring = clock(score)
    times = {"step": step, "summing": summing, "iteration": iteration, "scoring": scoring}
    return times | {"step_means": stepped.means, "subspace": isv.U, "scores": scores}


class Repeated:
    """The same images several times over, as a sequence that takes no more memory."""

    def __init__(self, images, times):
        self.images, self.times = images, times

    def __len__(self):
        return len(self.images) * self.times

    def __getitem__(self, index):
        return self.images[index % len(self.images)]


def run_whole(problem, times):
    X, y = Repeated(problem["images"], times), np.tile(problem["labels"], times)
    model = our_isv(problem, 10).set_params(ubm=our_ubm(problem, EM_STEPS))
    return first_and_best(lambda: model.fit(X, y).predict(X), calls=2)[1]


CONTENDERS = {
    "our-em": run_our_em,
    "scikit-learn": run_scikit_learn,
    "our-isv": run_our_isv,
    "bob": run_bob,
    "once": lambda problem: run_whole(problem, 1),
    "tenfold": lambda problem: run_whole(problem, 10),
}


def load(path):
    with np.load(path) as arrays:
        return dict(arrays)


def agreement(ours, theirs, names):
    for name in names:
        gap = np.abs(ours[name] - theirs[name]).max() / np.abs(theirs[name]).max()
        print(f"  {name} differ by {gap:.0e} of their largest value")
        if not gap < 1e-3:
            sys.exit("The models differ, so their times cannot be compared.")


def row(what, first, second, unit="s"):
    print(f"  {what:<44}{first:9.3f} {unit:<3}{second:9.3f} {unit:<3}{second / first:7.1f}×")


def compare(folder, bob):
    def run(name, python=sys.executable):
        subprocess.run([python, __file__, "--contender", name, folder], check=True)
        return load(folder / "result.npz")

    problem = make_problem()
    np.savez(folder / "problem.npz", **problem)
    print(f"{COMPONENTS} components, {DIM} features, rank {RANK}")

    em, theirs = run("our-em"), run("scikit-learn")
    print(f"{EM_STEPS} EM steps on {EM_DESCRIPTORS:,} descriptors: ours, scikit-learn")
    row("best of three", em["best"], theirs["best"])
    row("first call", em["first"], theirs["first"])
    row("working memory", em["memory"], theirs["memory"], "MB")
    agreement(em, theirs, ["weights", "means", "variances"])

    once, tenfold = run("once"), run("tenfold")
    print(f"UBM, ISV, enrolment and prediction: {IMAGES} images, {10 * IMAGES}")
    row("best of two", once["best"], tenfold["best"])
    row("working memory", once["memory"], tenfold["memory"], "MB")

    if bob:
        ours = run("our-isv")
        np.savez(folder / "problem.npz", **problem, offsets=ours["offsets"])
        theirs = run("bob", bob)
        print(f"{IMAGES} images of {LENGTH} descriptors, {CLASSES} classes: ours, Bob")
        row(f"one EM step on {EM_DESCRIPTORS:,} descriptors", em["step"], theirs["step"])
        row("one ISV iteration, from statistics", ours["iteration"], theirs["iteration"])
        training = theirs["summing"] + 10 * theirs["iteration"]
        row("ISV fit (Bob: statistics + 10 × the above)", ours["fit"], training)
        row("ISV scores, from descriptors", ours["scoring"], theirs["summing"] + theirs["scoring"])
        print(f"  Bob's statistics took {theirs['summing']:.1f} s of each of the last two")
        agreement(em | ours, theirs, ["step_means", "subspace", "scores"])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--bob", metavar="PYTHON", help="an interpreter that has bob.learn.em")
    parser.add_argument("--contender", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.contender:
        name, folder = arguments.contender
        result = CONTENDERS[name](load(Path(folder, "problem.npz")))
        np.savez(Path(folder, "result.npz"), **result)
    else:
        with tempfile.TemporaryDirectory() as folder:
            compare(Path(folder), arguments.bob)


if __name__ == "__main__":
    main()
