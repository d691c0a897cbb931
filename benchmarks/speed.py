"""Time every feature through every interface, beside the plain alternatives.

    python benchmarks/speed.py CUB_FOLDER TORCH_PYTHON [--only PART ...]

TORCH_PYTHON is an interpreter that can run linear_probe.py. Weights must be downloaded already; the
feature cache starts empty.

Commands are timed as whole processes. The parts `python`, `export`, `layer` and `estimators` run
calls.py, serving.py, layer.py and gmm.py.
"""

import argparse
import json
import shutil
import sys
import tempfile
from pathlib import Path

from PIL import Image
from processes import COMMAND, measure

PARTS = ("fit", "predict", "verbs", "methods", "python", "export", "layer", "estimators")


class Session:
    def __init__(self, cub, probe, scratch):
        self.cub, self.probe, self.scratch = ["cub", "--data-dir", cub], [*probe, cub], scratch
        self.photos = sorted(Path(cub).glob("images/*/*.jpg"))
        self.model = scratch / "model"

    def run(self, *arguments, status=0):
        return measure([*COMMAND, *arguments], self.scratch, status).seconds

    def fit(self, name, *options):
        seconds = self.run("fit", *self.cub, "--out", self.scratch / name, *options)
        figures = json.loads((self.scratch / name / "record.json").read_text())["figures"]
        return seconds, f"top-1 {figures['top1']:.1%}"

    def folder(self, name, photos):
        (self.scratch / name).mkdir(parents=True)
        for photo in photos:
            shutil.copy(photo, self.scratch / name)
        return self.scratch / name


def row(task, seconds, remark=""):
    print(f"| {task} | {seconds:.2f} | {remark} |", flush=True)


def fits(session, first):
    """Return the probe's seconds a photo, without its start-up."""
    for name, options in (("The probe with --bfloat16", ["--bfloat16"]), ("The probe", [])):
        probe = measure([*session.probe, *options], session.scratch)
        top1 = json.loads(probe.output)["top1"]
        row(name, probe.seconds, f"top-1 {top1:.1%}; `fit` takes {first / probe.seconds:.2f} of it")
    again, _ = session.fit("again", "--filters", "96", "--max-offset", "3")
    row("`fit` again, other head settings", again, f"{again / first:.2f} of the first")
    start = measure([*session.probe[:-1], "--help"], session.scratch).seconds
    return (probe.seconds - start) / len(session.photos)


def predictions(session, probe_pace):
    row("`--help`", session.run("--help"))
    row("A mistyped option", session.run("fit", "demo", "--filter", "3", status=2))
    bare = measure([sys.executable, "-c", "import tensorflow"], session.scratch).seconds
    one = session.run("predict", session.model, session.photos[0])
    row("`predict`, one photo", one, f"{one - bare:.1f} s more than importing TensorFlow")

    many = session.photos[:1000]
    seconds = session.run("predict", session.model, session.folder("many", many))
    beside = f", {probe_pace * len(many) / seconds:.2f}× the probe's loop" if probe_pace else ""
    row(f"`predict`, {len(many):,} photos", seconds, f"{len(many) / seconds:.0f} a second{beside}")

    large = session.folder("large", session.photos[:20])
    for file in large.iterdir():
        Image.open(file).resize((4000, 3000)).save(file, quality=90)
    row("`predict`, 20 photos of 12 megapixels", session.run("predict", session.model, large))


def verbs(session):
    model, scratch, few = session.model, session.scratch, session.photos[:5]
    row("`evaluate`", session.run("evaluate", model, *session.cub))
    row("`embed`, 5 photos", session.run("embed", model, *few, "--out", scratch / "few.npz"))
    row("`explain`, 5 photos", session.run("explain", model, *few, "--out", scratch / "drawn"))
    new = session.folder("new/species", few).parent
    row("`enroll`, 5 photos", session.run("enroll", model, new, "--out", scratch / "larger"))
    row("`export`", session.run("export", model, "--out", scratch / "served"))


def methods(session):
    for method in ("cooc", "linear", "gmm", "isv"):
        options = ("--method", method)
        with tempfile.TemporaryDirectory() as empty:
            small = measure([*COMMAND, "fit", "demo", *options, "--out", f"{empty}/model"], empty)
        row(f"`fit demo --method {method}`", small.seconds)
        if method != "cooc":
            row(f"`fit --method {method}`, features cached", *session.fit(method, *options))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name in ("cub_folder", "torch_python"):
        parser.add_argument(name)
    parser.add_argument("--only", choices=PARTS, nargs="+", default=PARTS)
    arguments = parser.parse_args()
    parts, cub = arguments.only, arguments.cub_folder
    with tempfile.TemporaryDirectory() as scratch:
        session = Session(
            cub,
            [arguments.torch_python, Path(__file__).with_name("linear_probe.py")],
            Path(scratch),
        )
        print("| Task | Seconds | |\n|---|---|---|")
        first, accuracy = session.fit("model")
        row("`fit`", first, accuracy)
        probe_pace = fits(session, first) if "fit" in parts else None
        if "predict" in parts:
            predictions(session, probe_pace)
        if "verbs" in parts:
            verbs(session)
        if "methods" in parts:
            methods(session)
        scripts = {
            "python": ["calls.py", session.model, cub],
            "export": ["serving.py", session.model, cub],
            "layer": ["layer.py"],
            "estimators": ["gmm.py"],
        }
        for script, *given in (scripts[part] for part in scripts if part in parts):
            run = measure([sys.executable, Path(__file__).with_name(script), *given], scratch)
            print(f"\n{run.output}", end="", flush=True)


if __name__ == "__main__":
    main()
