"""Kill a fit at ten moments, resume each, and compare with a fit that was never stopped.

    python benchmarks/resume.py FOLDER

FOLDER holds a few hundred photos in class folders. Every run starts from an empty cache, beside
the unbroken run's model. The exit status is 1 unless each resumed run ends with that model's very
figures and history, reuses what the killed run had finished, and leaves the earlier model intact.
"""

import argparse
import hashlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

OPTIONS = "--backbone resnet18 --image-size 64 --filters 16 --epochs 3 --tune-epochs 2"


class Run:
    """One `keras-cooc fit`, with a working folder and a cache of its own."""

    def __init__(self, data: Path, home: Path) -> None:
        self.command = [sys.executable, "-m", "keras_cooc_cli", "fit", str(data), *OPTIONS.split()]
        self.home, self.models = home, home / "saved_models"
        self.saves: set[tuple[Path, int]] = set()
        home.mkdir()

    def start(self) -> subprocess.Popen[str]:
        user_cache = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
        weights = {"HF_HOME": str(user_cache / "huggingface")}
        env = {**weights, **os.environ, "XDG_CACHE_HOME": str(self.home)}
        pipe = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.Popen(self.command, cwd=self.home, env=env, **pipe)

    def finish(self) -> tuple[dict, str]:
        """Run to the end, and return the new model's record and what was printed."""
        before = set(self.models.glob("*/record.json"))
        process = self.start()
        output, _ = process.communicate()
        if process.returncode:
            sys.exit(output)
        [record] = set(self.models.glob("*/record.json")) - before
        return json.loads(record.read_text()), output

    def kill_when(self, reached: Callable[["Run"], object]) -> bool:
        """Start a run and kill it. Return False if it ended first."""
        process = self.start()
        while process.poll() is None and not reached(self):
            time.sleep(0.005)
        process.kill()
        process.communicate()
        return process.returncode == -signal.SIGKILL

    def features(self) -> set[tuple[Path, int]]:
        return self._stamps("features")

    def checkpoints(self) -> int:
        """Count the checkpoints seen so far. Each replaces the one before."""
        self.saves |= self._stamps("checkpoints")
        return len(self.saves)

    def _stamps(self, kind: str) -> set[tuple[Path, int]]:
        try:
            files = (self.home / "keras-cooc" / kind).glob("*/*.safetensors")
            return {(file, file.stat().st_mtime_ns) for file in files}
        except FileNotFoundError:  # a finished fit removes its checkpoints
            return set()


def moments(photos: int, epochs: int) -> dict[str, Callable[[Run], object]]:
    def cached(count: int) -> Callable[[Run], object]:
        return lambda run: len(run.features()) >= count

    def trained(count: int) -> Callable[[Run], object]:
        return lambda run: run.checkpoints() >= count

    return {
        "backbone, first photo": cached(1),
        "backbone, half way": cached(photos // 2),
        "backbone, last photo": cached(photos),
        "after the first epoch": trained(1),
        "writing the second checkpoint": lambda run: (
            run.checkpoints()
            and (any(run.home.glob("*/checkpoints/*/.partial-*")) or len(run.saves) > 1)
        ),
        "before the last epoch": trained(epochs - 1),
        "after the last epoch": trained(epochs),
        "saving, draft begun": lambda run: any(run.models.glob(".partial-*")),
        "saving, draft half written": lambda run: any(run.models.glob(".partial-*/*/model.keras")),
        "saved, before the report": lambda run: len(list(run.models.glob("*/record.json"))) > 1,
    }


def digests(folder: Path) -> dict[str, str]:
    return {file.name: hashlib.sha256(file.read_bytes()).hexdigest() for file in folder.iterdir()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    data = parser.parse_args().folder.resolve()
    failed = False
    with tempfile.TemporaryDirectory() as scratch:
        unbroken = Run(data, Path(scratch, "unbroken"))
        expected, _ = unbroken.finish()
        [earlier] = unbroken.models.iterdir()
        photos = len(unbroken.features())
        epochs = sum(row["epoch"] > 0 for row in expected["history"])
        print(
            f"Unbroken: {photos} photos, {epochs} epochs, top-1 {expected['figures']['top1']:.4f}"
        )

        for number, (moment, reached) in enumerate(moments(photos, epochs).items()):
            run = Run(data, Path(scratch, str(number)))
            shutil.copytree(earlier, run.models / earlier.name)
            killed = run.kill_when(reached)
            features = run.features()
            checkpointed = any(run.home.glob("*/checkpoints/*/*.safetensors"))
            drafts = [draft.name for draft in run.models.glob(".partial-*")]
            record, output = run.finish()
            checks = {
                "killed": killed,
                "same record": record == expected,
                "features reused": features <= run.features(),
                "checkpoint used": checkpointed == ("Resuming" in output),
                "drafts named": all(draft in output for draft in drafts),
                "earlier model intact": digests(run.models / earlier.name) == digests(earlier),
            }
            wrong = [name for name, passed in checks.items() if not passed]
            failed |= bool(wrong)
            print(
                f"{moment:30} {len(features):4} cached, checkpoint {checkpointed:d}, drafts "
                f"{len(drafts)}: top-1 {record['figures']['top1']:.4f}, "
                + (f"NOT {', '.join(wrong)}" if wrong else "ok"),
                flush=True,
            )
            shutil.rmtree(run.home)
    sys.exit(failed)


if __name__ == "__main__":
    main()
