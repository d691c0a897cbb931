"""The default: several descriptors from one pass, weighed by cross-validation on the photos."""

from dataclasses import replace

import keras
import numpy as np

from keras_cooc.backbones import LEVELS, Backbone
from keras_cooc.features.embeddings import Embeddings
from keras_cooc.features.extraction import Features
from keras_cooc.heads import calibration, combined
from keras_cooc.heads.readout import Readout
from keras_cooc.methods.default import selection
from keras_cooc.methods.default.candidates import Candidates
from keras_cooc.methods.job import Job, Result
from keras_cooc.methods.last_layer import ENROLS_FROM, embed, enroll
from keras_cooc.settings import Settings

__all__ = ["ENROLS_FROM", "enroll", "extractor", "fit"]


def extractor(backbone: Backbone, settings: Settings) -> keras.Model:
    """Return the model whose outputs are cached."""
    return backbone.model(LEVELS)


def fit(job: Job) -> Result:
    """Give each candidate a closed-form head, and keep those that earn a share of the score."""
    features, settings = job.features, job.settings
    candidates = Candidates(features, settings)
    tables = _describe(features, candidates.model())
    held_out = job.held_out(cross_validate=True)
    chosen = selection.select(candidates.kinds, tables, features.labels, held_out, settings.seed)

    scorer = combined.scorer(chosen.descriptors, chosen.shared)
    some = np.hstack([tables[name].read(slice(256)) for name in chosen.descriptors])
    decision = calibration.calibrate(
        chosen.held,
        calibration.scored(features.labels, held_out),
        scorer({"embedding": some}).numpy(),
        settings.target_accuracy,
    )
    statistics = combined.statistics(chosen.descriptors, chosen.shared)
    encoder = candidates.encoder(list(chosen.descriptors))
    readout = Readout(features.classes, encoder, scorer, decision, statistics)
    if job.enrolment is not None:
        names = [example.label for example in job.enrolment.examples]
        readout = combined.enroll(readout, embed(encoder, job.enrolment).read(), names, keep=False)
    if readout.blocks:
        blocks = replace(settings.blocks, max_offset=readout.blocks[0].max_offset)
        settings = replace(settings, blocks=blocks)
    return Result(readout, settings, job.in_order(chosen.held, held_out), choices=chosen.choices)


def _describe(features: Features, model: keras.Model) -> dict[str, Embeddings]:
    tables = {name: Embeddings() for name in model.output}
    for batch in features.through(model, "Encoding the photos"):
        for name, rows in batch.items():
            tables[name].append(rows)
    return tables
