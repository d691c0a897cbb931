import numpy as np
import pytest
from sklearn.svm import LinearSVC

import keras_cooc
from keras_cooc.methods import stages

SMALL = {"image_size": 64, "filters": 8, "epochs": 2, "tune_epochs": 1, "batch_size": 4}


def rows_of(model, stage):
    return [row for row in model.record.history if row["stage"] == stage]


def assert_saved_model_is_the_fitted_one(model, photos, tmp_path):
    result = keras_cooc.evaluate(model.save(tmp_path / "model"), photos)
    for name in ("top1", "calibration_error"):
        assert result.figures()[name] == pytest.approx(model.record.figures[name], abs=0.02)


def test_paper_resnet152_runs_through_both_stages(random_resnet152, tiny_photos, tmp_path):
    model = keras_cooc.fit(
        tiny_photos, preset="paper-resnet152", weights=random_resnet152[1], **SMALL
    )
    one, two = rows_of(model, "one"), rows_of(model, "two")
    assert (len(one), len(two)) == (3, 2)
    # Stage two starts from stage one's best, now computed from the features below the taps.
    (kept,) = [row for row in one if row.get("kept")]
    assert two[0]["val_loss"] == pytest.approx(kept["val_loss"], abs=0.05)
    assert two[1]["val_loss"] != two[0]["val_loss"]
    assert_saved_model_is_the_fitted_one(model, tiny_photos, tmp_path)


def test_paper_vgg16_folds_its_svms_and_the_4096_vector_into_the_model(tiny_photos):
    options = {**SMALL, "image_size": 224, "epochs": 1, "tune_epochs": 0, "max_offset": 2}
    weights = "hf://timm/vgg16.tv_in1k"
    model = keras_cooc.fit(tiny_photos, preset="paper-vgg16", weights=weights, fc6=True, **options)
    photos = sorted(tiny_photos.glob("train/*/*"))
    outputs = list(model.run(photos, ["embedding", "scores"]))
    rows, scores = (np.stack([each[name] for each in outputs]) for name in ("embedding", "scores"))
    assert rows.shape == (18, 3 * 8 * 8 + 4096)
    rows = (rows - rows.mean(0)) / np.sqrt(rows.var(0).sum())
    svms = LinearSVC(tol=1e-6).fit(rows, [photo.parent.name for photo in photos])
    np.testing.assert_allclose(scores, svms.decision_function(rows), atol=0.02)


def test_stage_two_on_a_transformer_survives_saving(tiny_photos, tmp_path, monkeypatch):
    monkeypatch.setattr(stages, "_best", lambda history: len(history) - 1)
    options = {**SMALL, "image_size": 56, "glance": 28, "taps": 3, "epochs": 1}
    assert_saved_model_is_the_fitted_one(
        keras_cooc.fit(tiny_photos, **options), tiny_photos, tmp_path
    )


def test_a_harmful_stage_two_is_undone(tiny_photos, tiny_options, monkeypatch):
    options = {**tiny_options, "epochs": 3, "batch_size": 4}
    one = keras_cooc.fit(tiny_photos, **options)
    monkeypatch.setattr(stages, "PRETRAINED_RATE", -1000.0)
    two = keras_cooc.fit(tiny_photos, tune_epochs=10, **options)
    assert len(rows_of(two, "two")) == 1 + stages.PATIENCE
    assert rows_of(two, "two")[0]["kept"]
    np.testing.assert_allclose(two.embed(tiny_photos), one.embed(tiny_photos), atol=1e-4)


def test_an_interrupted_stage_resumes_to_the_same_weights(tiny_photos, tiny_options, monkeypatch):
    options = {**tiny_options, "epochs": 3, "batch_size": 4, "start": "he"}
    unbroken = keras_cooc.fit(tiny_photos, **options)
    run_epoch, begun = stages.Trainer._epoch, []

    def breaks_once(self, step, names, epoch, description):
        begun.append(epoch)
        if begun == [1, 2]:
            raise KeyboardInterrupt
        return run_epoch(self, step, names, epoch, description)

    monkeypatch.setattr(stages.Trainer, "_epoch", breaks_once)
    with pytest.raises(KeyboardInterrupt):
        keras_cooc.fit(tiny_photos, **options)
    resumed = keras_cooc.fit(tiny_photos, **options)
    assert begun == [1, 2, 2, 3]
    assert resumed.record.history == unbroken.record.history
    np.testing.assert_array_equal(resumed.embed(tiny_photos), unbroken.embed(tiny_photos))
