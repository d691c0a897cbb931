from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import keras_cooc
from keras_cooc import pixels
from keras_cooc.features import engine
from tests.formats.write_models import write_dinov2


@pytest.mark.parametrize("fixture", ["tiny_model", "dinov2_model"])
def test_the_fast_path_is_near_float32_and_leaves_the_model_alone(
    fixture, request, tiny_photos, monkeypatch
):
    model = keras_cooc.load(request.getfixturevalue(fixture))
    squares = np.stack([pixels.load(photo, model.side) for photo in pixels.gather(tiny_photos)[:3]])
    exact = {name: x.numpy() for name, x in model.backbone(squares).items()}
    monkeypatch.setattr(engine, "fast_policy", lambda: "mixed_bfloat16")
    fast = engine.Engine(model.backbone, 1)(squares)
    assert fast["pooled"].dtype == np.float32 and (fast["pooled"] != exact["pooled"]).any()
    np.testing.assert_array_equal(model.backbone(squares)["pooled"], exact["pooled"])

    # The window moves a little, so the maps cannot be compared cell by cell.
    readout = model.readout.model()
    ours, theirs = (readout({name: each[name] for name in readout.input}) for each in (fast, exact))
    np.testing.assert_allclose(ours["probabilities"], theirs["probabilities"], atol=0.03)
    np.testing.assert_allclose(fast.get("window", 0), exact.get("window", 0), atol=0.03)


@pytest.mark.parametrize(
    ("flags", "environment", "policy"),
    [
        ("avx512f avx512_bf16", {}, "mixed_bfloat16"),
        ("avx512f avx512_bf16", {"ONEDNN_MAX_CPU_ISA": "AVX512_CORE_BF16"}, "mixed_bfloat16"),
        ("avx512f avx512_vnni", {}, "float32"),
        ("avx512f avx512_bf16", {"TF_ENABLE_ONEDNN_OPTS": "0"}, "float32"),
        ("avx512f avx512_bf16", {"ONEDNN_MAX_CPU_ISA": "avx2"}, "float32"),
        ("avx512f avx512_bf16", {"DNNL_MAX_CPU_ISA": "AVX512_CORE"}, "float32"),
    ],
)
def test_bfloat16_needs_its_instructions_and_onednn(
    flags, environment, policy, monkeypatch, tmp_path
):
    (tmp_path / "cpuinfo").write_text(f"flags: {flags}")
    monkeypatch.setattr(engine, "_CPUINFO", tmp_path / "cpuinfo")
    monkeypatch.setattr(engine.tf.config, "get_visible_devices", lambda kind: [])
    for name in ("TF_ENABLE_ONEDNN_OPTS", "ONEDNN_MAX_CPU_ISA", "DNNL_MAX_CPU_ISA"):
        monkeypatch.setenv(name, environment.get(name, ""))
    assert engine.fast_policy.__wrapped__() == policy


def test_predictions_follow_a_change_of_the_weights(tiny_model, tiny_photos):
    model, photos = keras_cooc.load(tiny_model), pixels.gather(tiny_photos)[: engine.BATCH + 1]
    before = model.embed(photos)
    kernel = model.backbone.weights[0]
    kernel.assign(kernel[::-1])
    after = model.embed(photos)
    assert np.abs(after - before).max() > 0.01
    np.testing.assert_allclose(after[:1], model.embed(photos[0]), atol=1e-4)


@pytest.mark.parametrize("policy", ["float32", "mixed_bfloat16"])
def test_a_photo_gets_one_answer_in_any_job(policy, tiny_model, tiny_photos, monkeypatch):
    monkeypatch.setattr(engine, "fast_policy", lambda: policy)
    monkeypatch.setattr(engine, "MANY_PHOTOS", 12)
    model, photos = keras_cooc.load(tiny_model), pixels.gather(tiny_photos)
    alone = model.embed(photos[0])[0]
    for count in (engine.BATCH, engine.MANY_PHOTOS + 2, 3, 1):
        np.testing.assert_allclose(model.embed(photos[:count][::-1])[-1], alone, atol=1e-5)
    assert model._engine(1)._function.experimental_get_tracing_count() == 1


def test_another_thread_does_not_see_the_lower_precision(tiny_model, tiny_photos):
    backbone = keras_cooc.load(tiny_model).backbone
    square = pixels.load(pixels.gather(tiny_photos)[0], backbone.input.shape[1])[None]
    before = backbone(square)["pooled"]
    with engine.precision(backbone, "mixed_bfloat16"), ThreadPoolExecutor(1) as pool:
        ours, theirs = backbone(square), pool.submit(backbone, square).result()
    np.testing.assert_array_equal(theirs["pooled"], before)
    assert np.any(np.float32(ours["pooled"]) != before)


def test_a_fit_in_bfloat16_keeps_the_weights_that_it_ran(tiny_photos, tmp_path, monkeypatch):
    monkeypatch.setattr(engine, "fast_policy", lambda: "mixed_bfloat16")
    write_dinov2(tmp_path / "net", np.random.default_rng(0))
    model = keras_cooc.fit(tiny_photos, "linear", weights=tmp_path / "net", image_size=28, glance=0)
    kernel = engine._blocks(model.backbone)[0].qkv_kernel.numpy()
    assert (
        kernel.dtype == np.float32 and kernel.any() and not (kernel.view(np.uint32) % 2**16).any()
    )
