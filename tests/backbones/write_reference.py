"""Write pytorch.npz: what PyTorch's networks make of a generated picture.

    python tests/backbones/write_reference.py

It needs torch, timm and transformers. Each network gives the mean of its last map, that map at row
0 and column 1, and its global vector if that is not the mean.
"""

from pathlib import Path

import numpy as np
import timm
import torch
from transformers import Dinov2Model, Dinov2WithRegistersModel, SiglipVisionModel

IMAGENET = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
TIMM = {"resnet18": "a1_in1k", "resnet50": "a1_in1k", "vgg16": "tv_in1k"}
DINOV2 = {
    "dinov2_small": (Dinov2Model, "facebook/dinov2-small"),
    "dinov2_base": (Dinov2Model, "facebook/dinov2-base"),
    "dinov2_large": (Dinov2Model, "facebook/dinov2-large"),
    "dinov2_registers_small": (Dinov2WithRegistersModel, "facebook/dinov2-with-registers-small"),
    "dinov2_registers_base": (Dinov2WithRegistersModel, "facebook/dinov2-with-registers-base"),
}

random = np.random.default_rng(0)
tiles = [random.integers(0, 80, (224 // side, 224 // side, 3)) for side in (4, 16, 56)]
image = sum(x.repeat(224 // len(x), 0).repeat(224 // len(x), 1) for x in tiles).astype(np.uint8)
out = {"image": image}


def batch(mean, deviation):
    return torch.tensor((image / 255 - mean) / deviation).float().permute(2, 0, 1)[None]


def keep(name, cells):
    out[f"{name}_mean"], out[f"{name}_corner"] = cells.mean(0), cells[1]


with torch.no_grad():
    for name, tag in TIMM.items():
        network = timm.create_model(f"{name}.{tag}", pretrained=True).eval()
        last = network.forward_features(batch(*IMAGENET))
        if name == "vgg16":
            out["vgg16_fc6"] = network.pre_logits.fc1(last).relu().flatten()
            last = network.features[:-1](batch(*IMAGENET))  # without the last pooling
        keep(name, last[0].flatten(1).T)
    for name, (kind, source) in DINOV2.items():
        tokens = kind.from_pretrained(source).eval()(batch(*IMAGENET)).last_hidden_state[0]
        keep(name, tokens[-256:])
        out[f"{name}_cls"] = tokens[0]
    tower = SiglipVisionModel.from_pretrained("google/siglip2-base-patch16-224").eval()
    outputs = tower(batch(0.5, 0.5))
    keep("siglip2_base", outputs.last_hidden_state[0])
    out["siglip2_base_cls"] = outputs.pooler_output[0]
np.savez_compressed(Path(__file__).with_name("pytorch.npz"), **out)
