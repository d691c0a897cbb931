"""Give the test accuracy and the time of each system on each data set, as whole processes.

    python benchmarks/accuracy.py TORCH_PYTHON DATA... [--only SYSTEM ...] [--keep DIR]

DATA has train/<class> and test/<class>, or CUB's layout, which fine_tune.py cannot read.
TORCH_PYTHON can run linear_probe.py. Weights must be downloaded already. Each fit starts from an
empty feature cache. The system `cv` is cross_validation.py, for the paired differences.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

from processes import COMMAND, measure

HERE = Path(__file__).parent
OURS = {"default": [], "linear": ["--method", "linear"], "best": ["--preset", "best"]}
PEERS = {
    "probe": [HERE / "linear_probe.py"],
    "probe-bfloat16": [HERE / "linear_probe.py", "--bfloat16"],
    "fine-tuning": [HERE / "fine_tune.py"],
}
SYSTEMS = [*OURS, *PEERS, "cv"]


def run(system, data, torch_python, scratch):
    """Return the figures of one system, and its seconds."""
    if system in PEERS:
        result = measure([torch_python, *PEERS[system], data], scratch)
        return json.loads(result.output), result.seconds
    result = measure([*COMMAND, "fit", data, *OURS[system], "--out", scratch / "model"], scratch)
    return json.loads((scratch / "model/record.json").read_text())["figures"], result.seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("torch_python")
    parser.add_argument("data", nargs="+", type=Path)
    parser.add_argument("--only", choices=SYSTEMS, nargs="+", default=SYSTEMS)
    parser.add_argument("--keep", type=Path, help="a new folder to keep models and features in")
    arguments = parser.parse_args()

    print("| Data | System | Top-1 | Mean per class | Calibration error | Seconds | Linear head |")
    print("|---|---|---|---|---|---|---|")
    for data in arguments.data:
        for system in [system for system in arguments.only if system != "cv"]:
            if system == "fine-tuning" and not (data / "train").is_dir():
                continue
            with tempfile.TemporaryDirectory() as scratch:
                folder = Path(arguments.keep or scratch, f"{data.name}-{system}")
                folder.mkdir(parents=True)
                figures, seconds = run(system, data, arguments.torch_python, folder)
            cells = [data.name, system, f"{100 * figures['top1']:.1f}", "", "", f"{seconds:.0f}"]
            if system in OURS:
                cells[3] = f"{100 * figures['mean_per_class']:.1f}"
                cells[4] = f"{figures['calibration_error']:.3f}"
            cells.append(f"{100 * figures['linear_top1']:.1f}" if system in OURS else "")
            print("|", " | ".join(cells), "|", flush=True)
    if "cv" in arguments.only:
        with tempfile.TemporaryDirectory() as scratch:
            script = [sys.executable, HERE / "cross_validation.py", *arguments.data]
            print(f"\n{measure(script, scratch).output}", end="")


if __name__ == "__main__":
    main()
