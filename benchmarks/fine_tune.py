"""The script a practitioner turns to when the probe is not good enough: fine-tune all of DINOv2.

usage: fine_tune.py DATA [--model facebook/dinov2-small] [--epochs 10]
DATA is a folder with train/<class>/ and test/<class>/. It starts from the probe's classifier, and
trains in mixed bfloat16 with AdamW, layer-wise rates, random crops and mirror images.
Needs torch, transformers, scikit-learn and pillow, in an environment of their own.
"""

import argparse
import json
import math
import random
import time
from pathlib import Path

started = time.perf_counter()

import numpy as np  # noqa: E402
import torch  # noqa: E402
from PIL import Image, ImageOps  # noqa: E402
from sklearn.linear_model import LogisticRegression  # noqa: E402
from transformers import AutoModel  # noqa: E402

MEAN = torch.tensor([0.485, 0.456, 0.406])[:, None, None]
STD = torch.tensor([0.229, 0.224, 0.225])[:, None, None]
BATCH = 16


def square(photo: Path, augment: bool) -> torch.Tensor:
    image = Image.open(photo).convert("RGB")
    width, height = image.size
    box = (0.0, 0.0, width, height)
    if augment:
        w, h = width * random.uniform(0.7, 1), height * random.uniform(0.7, 1)
        left, top = random.uniform(0, width - w), random.uniform(0, height - h)
        box = (left, top, left + w, top + h)
        image = ImageOps.mirror(image) if random.random() < 0.5 else image
    pixels = np.array(image.resize((224, 224), Image.BICUBIC, box=box))
    return (torch.from_numpy(pixels).permute(2, 0, 1) / 255 - MEAN) / STD


def tokens(photos: list[Path], augment: bool = False) -> torch.Tensor:
    with torch.autocast("cpu", torch.bfloat16):
        batch = torch.stack([square(photo, augment) for photo in photos])
        return torch.nn.functional.normalize(model(batch).last_hidden_state[:, 0].float())


@torch.no_grad()
def all_tokens(photos: list[Path]) -> torch.Tensor:
    return torch.cat([tokens(photos[at : at + BATCH]) for at in range(0, len(photos), BATCH)])


parser = argparse.ArgumentParser()
parser.add_argument("data", type=Path)
parser.add_argument("--model", default="facebook/dinov2-small")
parser.add_argument("--epochs", type=int, default=10)
args = parser.parse_args()
random.seed(0)

train, test = (sorted(args.data.glob(f"{split}/*/*")) for split in ("train", "test"))
classes = sorted({photo.parent.name for photo in train})
labels = {photo: classes.index(photo.parent.name) for photo in train + test}
model = AutoModel.from_pretrained(args.model).eval()

probe = LogisticRegression(C=100, max_iter=1000).fit(all_tokens(train), [labels[p] for p in train])
head = torch.nn.Linear(*probe.coef_.shape[::-1])
head.load_state_dict({"weight": torch.tensor(probe.coef_), "bias": torch.tensor(probe.intercept_)})

layers = [model.embeddings, *model.encoder.layer, model.layernorm]
groups = [
    {"params": layer.parameters(), "lr": 5e-5 * 0.8**depth}
    for depth, layer in enumerate(reversed(layers))
]
optimizer = torch.optim.AdamW([*groups, {"params": head.parameters(), "lr": 1e-2}], fused=True)
steps = args.epochs * math.ceil(len(train) / BATCH)
schedule = torch.optim.lr_scheduler.OneCycleLR(
    optimizer, [group["lr"] for group in optimizer.param_groups], steps, pct_start=0.1
)
for _ in range(args.epochs):
    random.shuffle(train)
    for at in range(0, len(train), BATCH):
        photos = train[at : at + BATCH]
        targets = torch.tensor([labels[photo] for photo in photos])
        logits = head(tokens(photos, augment=True))
        torch.nn.functional.cross_entropy(logits, targets, label_smoothing=0.1).backward()
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()

answers = head(all_tokens(test)).argmax(1).tolist()
top1 = np.mean([answer == labels[photo] for answer, photo in zip(answers, test, strict=True)])
print(json.dumps({"top1": round(top1, 4), "seconds": round(time.perf_counter() - started, 1)}))
