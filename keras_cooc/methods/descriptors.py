"""Cutting a photo into patches, and describing each by a short vector."""

import math
from functools import partial

import keras
import numpy as np
from sklearn.decomposition import PCA

from keras_cooc.backbones import LEVELS, Backbone, map_names
from keras_cooc.heads.readout import named_inputs
from keras_cooc.layers import EachPatch, PatchList
from keras_cooc.layers.affine import Affine, dense
from keras_cooc.methods import fc6
from keras_cooc.methods.job import Job
from keras_cooc.settings import Settings, network

# This many patches show the principal directions well enough.
_PCA_PATCHES = 12_000

Tensors = dict[str, keras.KerasTensor]


def extractor(backbone: Backbone, settings: Settings) -> keras.Model:
    """Return the model whose outputs are cached."""
    # With the levels, which only the default reads, all methods share one pass.
    whole = fc6.network(backbone) if settings.view.fc6 else backbone.model(LEVELS)
    if not settings.patches.each_patch:
        return whole

    side, grid = whole.input.shape[1], whole.output[_map_name(whole.output)].shape[1]
    vector, kept = whole.output["pooled"], ["pooled"]
    if settings.view.fc6 and settings.patches.ldcnn:
        vector, kept = fc6.whole_photo(whole.output["pool5"]), ["pooled", "pool5"]
    describer = keras.Model(whole.input, vector, name="network")
    outputs = {name: whole.output[name] for name in kept}
    for size in settings.patches.patch_size:
        cells = _cells(size, side, grid)
        layer = EachPatch(describer, round(cells * side / grid), grid - cells + 1)
        outputs[f"patches_{size}"] = layer(whole.input)
    return keras.Model(whole.input, outputs, name="backbone")


def describe(job: Job, size: int, narrow: Affine | None) -> tuple[Tensors, keras.KerasTensor]:
    """Return named features, and the descriptors (batch, patches, dim) that follow from them.

    Args:
        job: The fit.
        size: A patch's side, in pixels.
        narrow: The LDCNN's layer. Without one, PCA is fitted here.
    """
    options = job.settings.patches
    inputs, grid, gate = _patches(job, size, narrow)
    if narrow is None:
        if network(job.settings.view.backbone).family.rectified:  # a few outputs dwarf the rest
            grid = keras.ops.sqrt(grid)
        grid = keras.layers.UnitNormalization()(grid)
        listed = keras.Model(inputs, PatchList(options.salient)(grid, gate))
        grid = dense(_principal_axes(listed, job))(grid)
    grid = keras.layers.UnitNormalization()(grid)
    return inputs, PatchList(options.salient, options.xy)(grid, gate)


def _patches(
    job: Job, size: int, narrow: Affine | None
) -> tuple[Tensors, keras.KerasTensor, keras.KerasTensor]:
    """Return the inputs, each patch's feature (batch, h, w, d), and its saliency (batch, h, w, 1).

    A patch is as salient as it is attended, or without attention as its activations are strong.
    """
    shapes, each_patch = job.features.shapes, job.settings.patches.each_patch
    name = f"patches_{size}" if each_patch else _map_name(shapes)
    inputs = named_inputs({each: shapes[each] for each in (name, "gate") if each in shapes})
    grid = inputs[name]
    cells = 1 if each_patch else _cells(size, job.settings.view.image_size, grid.shape[1])
    average = partial(keras.layers.AveragePooling2D, cells, strides=1)
    if "gate" in inputs:
        gate = average()(keras.ops.expand_dims(inputs["gate"], -1))
    else:
        gate = average()(keras.ops.norm(grid, axis=-1, keepdims=True))

    if name != "pool5":
        grid = average()(grid)
        return inputs, grid if narrow is None else dense(narrow)(grid), gate
    if narrow is not None:
        return inputs, fc6.on_windows(grid, cells, *narrow), gate
    kernel, bias = job.backbone.top.get_layer("fc1").get_weights()
    return inputs, fc6.on_windows(grid, cells, kernel, bias, "relu"), gate


def _principal_axes(listed: keras.Model, job: Job) -> Affine:
    """Return the whitening PCA of the patches of a sample of the photos."""
    photos = math.ceil(_PCA_PATCHES / listed.output.shape[1])
    rows = np.random.default_rng(job.settings.seed).permutation(len(job.features))[:photos]
    sample = np.concatenate(list(job.features.take(rows).through(listed, "Sampling patches")))
    sample = sample.reshape(-1, sample.shape[-1])
    size = min(job.settings.patches.descriptor_size, len(sample) - 1, sample.shape[1])
    pca = PCA(size, copy=False, random_state=job.settings.seed).fit(sample)
    variances = np.maximum(pca.explained_variance_, 1e-6 * pca.explained_variance_[0] + 1e-12)
    kernel = pca.components_.T / np.sqrt(variances)
    return kernel, -pca.mean_ @ kernel


def _map_name(features: dict) -> str:
    return "pool5" if "pool5" in features else map_names(features)[-1]


def _cells(size: int, image_size: int, grid: int) -> int:
    """Round a side in pixels to whole cells of a map that has `grid` each way."""
    return max(1, round(size * grid / image_size))
