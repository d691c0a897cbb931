"""Write bob.npz: what bob.learn.em makes of generated descriptors.

    python tests/gmm/write_reference.py

It needs bob.learn.em==3.3.1, scikit-learn==1.5.2 and setuptools<81, in an environment of their own.
"""

from pathlib import Path

import numpy as np
from bob.learn.em import GMMMachine, ISVMachine, linear_scoring

COMPONENTS, DIM, RANK, CLASSES, EM_STEPS = 6, 4, 3, 5, 5
PARTS = ("weights", "means", "variances")

random = np.random.default_rng(0)
shape = (COMPONENTS, DIM)
out = {
    "ubm_weights": random.dirichlet([8] * COMPONENTS),
    "ubm_means": random.normal(0, 2, shape),
    "ubm_variances": random.uniform(0.5, 2, shape),
    "em_init_weights": np.full(COMPONENTS, 1 / COMPONENTS),
    "em_init_variances": np.full(shape, 2.0),
    "em_k": EM_STEPS,
    "isv_U_init": random.normal(0, 0.3, (COMPONENTS * DIM, RANK)),
    "isv_U_fixed": random.normal(0, 0.4, (COMPONENTS * DIM, RANK)),
}
out["em_init_means"] = out["ubm_means"] + random.normal(0, 0.7, shape)
offsets = random.normal(0, 0.5, (CLASSES, *shape))


def machine(start, **options):
    gmm = GMMMachine(COMPONENTS, **options)
    gmm.weights, gmm.means, gmm.variances = (out[f"{start}_{part}"].copy() for part in PARTS)
    return gmm


def draw(label):
    session = (out["isv_U_fixed"] @ random.normal(size=RANK)).reshape(shape)
    chosen = random.choice(COMPONENTS, random.integers(20, 50), p=ubm.weights)
    return random.normal(
        (ubm.means + offsets[label] + session)[chosen], ubm.variances[chosen] ** 0.5
    )


def isv_machine(start, iterations):
    isv = ISVMachine(RANK, em_iterations=iterations, ubm=ubm)
    isv.U, isv.enroll_iterations = out[start].copy(), 2000  # until it has converged
    return isv


ubm, images, statistics = machine("ubm"), {}, {}
for split, each in (("train", 4), ("test", 2)):
    out[f"{split}_labels"] = np.arange(CLASSES).repeat(each)
    images[split] = [draw(label) for label in out[f"{split}_labels"]]
    statistics[split] = [ubm.acc_stats(image) for image in images[split]]
    out[f"{split}_descriptors"] = np.concatenate(images[split])
    out[f"{split}_lengths"] = [len(image) for image in images[split]]
    out[f"{split}_n"] = [one.n for one in statistics[split]]
    out[f"{split}_f"] = [one.sum_px for one in statistics[split]]
    out[f"{split}_mean_loglik"] = [one.log_likelihood / one.t for one in statistics[split]]

for key, steps in (("em1", 1), ("emk", EM_STEPS)):
    everything = {"update_variances": True, "update_weights": True}
    gmm = machine("em_init", max_fitting_steps=steps, convergence_threshold=None, **everything)
    gmm.fit(out["train_descriptors"])
    out |= {f"{key}_{part}": getattr(gmm, part) for part in PARTS}

members = [np.flatnonzero(out["train_labels"] == label) for label in range(CLASSES)]
out["map_means"] = np.array(
    [
        GMMMachine(COMPONENTS, "map", ubm, max_fitting_steps=1)
        .fit(np.concatenate([images["train"][row] for row in rows]))
        .means
        for rows in members
    ]
)
out["map_scores_norm"] = linear_scoring(out["map_means"], ubm, statistics["test"], 0, True).T

for iterations in (1, 10):
    trained = isv_machine("isv_U_init", iterations).fit(statistics["train"], out["train_labels"])
    out[f"isv_U_iter{iterations}"] = trained.U

isv = isv_machine("isv_U_fixed", 0)
classes = [isv.enroll([statistics["train"][row] for row in rows]) for rows in members]
out["isv_D"], out["isv_z_converged"] = isv.D, np.concatenate(classes)
out["isv_test_x"] = [isv.estimate_x([one]) for one in statistics["test"]]
out["isv_scores_converged_norm"] = [
    [isv.score(z, [one]) for z in classes] for one in statistics["test"]
]
np.savez_compressed(Path(__file__).with_name("bob.npz"), **out)
