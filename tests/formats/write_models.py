"""Write tiny models in the format of the installed keras-cooc, with their answers.

    python tests/formats/write_models.py tests/formats/VERSION

Run it once for each release that has a new format, with that release installed. The backbones are
random and a few layers deep, and the photos are generated.
"""

import json
import shutil
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
import safetensors.numpy
from PIL import Image

import keras_cooc

CLASSES = ("dunlin", "knot", "sanderling")
NEW_CLASS = "stint"
PHOTOS = 5  # of each class; the last is asked about, and the others are for training


def draw_photos(random):
    """Return (classes, photos, 24, 32, 3): each class is a coarse pattern, under noise."""
    patterns = random.uniform(40, 215, (len(CLASSES) + 1, 1, 3, 4, 3)).repeat(8, 2).repeat(8, 3)
    noise = random.normal(0, 45, (len(patterns), PHOTOS, 12, 16, 3)).repeat(2, 2).repeat(2, 3)
    return (patterns + noise).clip(0, 255).astype(np.uint8)


def write_folder(folder, names, photos):
    for name, own in zip(names, photos, strict=True):
        (folder / "train" / name).mkdir(parents=True)
        for number, photo in enumerate(own[:-1]):
            Image.fromarray(photo).save(folder / "train" / name / f"{number}.png")
        (folder / "test" / name).mkdir(parents=True)
        Image.fromarray(own[-1]).save(folder / "test" / name / "last.png")
    return folder


def write_dinov2(folder, random, width=16, depth=3):
    shapes = {
        "embeddings.cls_token": (1, 1, width),
        "embeddings.position_embeddings": (1, 17, width),
        "embeddings.patch_embeddings.projection.weight": (width, 3, 14, 14),
        "layernorm.weight": (width,),
    }
    for index in range(depth):
        block = {
            **{
                f"attention.attention.{n}.weight": (width, width) for n in ("query", "key", "value")
            },
            "attention.output.dense.weight": (width, width),
            "mlp.fc1.weight": (2 * width, width),
            "mlp.fc2.weight": (width, 2 * width),
            **{f"norm{n}.weight": (width,) for n in (1, 2)},
            **{f"layer_scale{n}.lambda1": (width,) for n in (1, 2)},
        }
        shapes |= {f"encoder.layer.{index}.{name}": shape for name, shape in block.items()}
    arrays = {}
    for name, shape in shapes.items():
        spread = np.prod(shape[1:]) ** -0.5 if len(shape) > 1 else 0.1
        arrays[name] = random.normal(len(shape) == 1, spread, shape)
        if name.endswith(".weight"):
            arrays[name.replace(".weight", ".bias")] = random.normal(0, 0.1, shape[0])
    sizes = {"hidden_size": width, "num_hidden_layers": depth, "num_attention_heads": 2}
    write_checkpoint(folder, arrays, {"model_type": "dinov2", "patch_size": 14, **sizes})


def write_resnet(folder, random, width=8):
    shapes = {"conv1": ("bn1", (width, 3, 7, 7))}
    for at in ("layer1.0", "layer2.0", "layer3.0"):
        shapes |= {f"{at}.conv{n}": (f"{at}.bn{n}", (width, width, 3, 3)) for n in (1, 2)}
        shapes[f"{at}.downsample.0"] = (f"{at}.downsample.1", (width, width, 1, 1))
    arrays = {}
    for name, (norm, shape) in shapes.items():
        arrays[f"{name}.weight"] = random.normal(0, np.prod(shape[1:]) ** -0.5, shape)
        for part, value in {"weight": 1, "bias": 0.1, "running_mean": 0, "running_var": 1}.items():
            arrays[f"{norm}.{part}"] = np.full(width, value)
    write_checkpoint(folder, arrays, {"architecture": "resnet8"})


def write_checkpoint(folder, arrays, config):
    folder.mkdir()
    arrays = {name: array.astype(np.float32) for name, array in arrays.items()}
    safetensors.numpy.save_file(arrays, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))


def main(out):
    random = np.random.default_rng(0)
    photos = draw_photos(random)
    questions = list(photos[:, -1])
    known = write_folder(Path("waders"), CLASSES, photos[:-1])
    new = write_folder(Path("new"), [NEW_CLASS], photos[-1:])
    write_dinov2(Path("random"), random)
    write_resnet(Path("resnet"), random)

    small = {"weights": "random", "image_size": 56, "glance": 0}
    models = {
        "default": keras_cooc.fit(known, weights="random"),
        "isv": keras_cooc.fit(known, "isv", components=2, rank=2, salient=0.5, **small),
        "svm": keras_cooc.fit(known, head="svm", filters=4, taps=2, **small),
        "resnet": keras_cooc.fit(
            known, backbone="resnet18", weights="resnet", image_size=64, filters=4
        ),
    }
    models["enrolled"] = keras_cooc.enroll(keras_cooc.fit(known, filters=4, **small), new)

    shutil.rmtree(out, ignore_errors=True)
    answers = {"photos": photos}
    for name, fitted in models.items():
        model = keras_cooc.load(fitted.save(out / name))
        for output in ("probabilities", "doubtful", "embedding"):
            answers[f"{name}/{output}"] = [each[output] for each in model.run(questions, [output])]
        larger = keras_cooc.enroll(
            model, write_folder(Path("more", name), ["turnstone"], 255 - photos[:1])
        )
        answers[f"{name}/enrolled"] = [
            each["probabilities"] for each in larger.run(questions, ["probabilities"])
        ]
        if name != "isv":
            pairs = [each.pairs[0] for each in keras_cooc.explain(model, questions)]
            answers[f"{name}/pairs"] = [[p.tap, *p.maps, p.influence, *p.region] for p in pairs]
    np.savez_compressed(out / "answers.npz", **answers)


if __name__ == "__main__":
    target = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        main(target)
