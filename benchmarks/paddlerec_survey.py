"""Exports PaddleRec's models, checks each on its sample data, and compares it with Paddle.

Run it with Paddle's Python, which also needs scipy, scikit-learn, pandas and h5py:

    python benchmarks/paddlerec_survey.py PaddleRec /tmp/survey [MODEL...]

It prints a Markdown table of the largest relative errors, in a loss and in a tensor. A model that
does not agree in one column goes on to the next. Exports and Paddle's results stay in the work
folder, and a later run uses them again.
"""

import argparse
import itertools
import json
import math
import random
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file

ROOT = Path(__file__).resolve().parents[1]
TOLERANCE = 1e-4

STATIC = """
contentunderstanding/tagspace contentunderstanding/textcnn demo/movie_recommand/rank
demo/movie_recommand/recall match/dssm match/match-pyramid match/multiview-simnet
multitask/dselect_k multitask/escm2 multitask/esmm multitask/mmoe multitask/ple
multitask/share_bottom rank/autoint rank/bst rank/dcn rank/deepfefm rank/deepfm rank/dien rank/difm
rank/din rank/dlrm rank/dmr rank/dnn rank/dsin rank/ffm rank/fm rank/gatenet
rank/logistic_regression rank/naml rank/slot_dnn rank/wide_deep rank/xdeepfm recall/mind recall/ncf
recall/tisas recall/word2vec treebased/tdm
"""
DYGRAPH = "multitask/aitm rank/dcn_v2 rank/fat_deepffm rank/fgcnn rank/flen rank/iprec"

CONFIGS = {"slot_dnn": "config_queuedataset.yaml"}
# Without these, the model does not run in PaddleRec either.
NEEDED = {"slot_dnn": "hyper_parameters.slot_num=300"}
# For the comparison only. It holds three copies of the weights, and a batch norm over two or four
# rows magnifies rounding. dien diverges in Paddle at its own rate.
CHANGED = {
    "dcn_v2": "hyper_parameters.sparse_feature_dim=8",
    "deepfefm": "hyper_parameters.sparse_feature_dim=4",
    "dien": "hyper_parameters.optimizer.learning_rate_base_lr=0.01",
    "difm": "runner.train_batch_size=40",
    "dlrm": "runner.train_batch_size=40",
    "fat_deepffm": "hyper_parameters.sparse_feature_dim=1",
    "ffm": "hyper_parameters.sparse_feature_dim=1",
    "iprec": "hyper_parameters.hidden_units=16",
}


def overrides(setting: str) -> list[str]:
    return ["-o", setting] if setting else []


def make_up_movies(models: Path) -> None:
    """PaddleRec downloads these rows."""
    names = ["logid", "time", "userid", "gender", "age", "occupation", "movieid"]
    names += ["title"] * 4 + ["genres"] * 3
    draw = random.Random(1).randrange
    for part in ("train", "test"):
        folder = models / "demo/movie_recommand/data" / part
        folder.mkdir(exist_ok=True)
        with open(folder / "rows.txt", "w") as file:
            for _ in range(512):
                print(*(f"{name}:{draw(1000)}" for name in names), f"label:{draw(1, 6)}", file=file)


def make_up_tree(models: Path) -> str:
    """PaddleRec downloads the vectors that TDM clusters. Returns a setting for the tree's size."""
    builder = models / "treebased/builder"
    if not (builder / "tree.pb").exists():
        lines = (models / "treebased/data/demo_train_data/train_data").read_text().splitlines()
        normal = np.random.default_rng(1).normal
        with open(builder / "items.txt", "w") as file:
            for item in sorted({line.split()[-1] for line in lines}):
                print(item, *normal(size=128).round(3), sep=",", file=file)
        options = ["--mode=by_kmeans", "--parallel=1", "--input=items.txt", "--output=tree.pb"]
        run([sys.executable, "tree_index_builder.py", *options], builder / "log", builder)
    return f"hyper_parameters.sparse_feature_num={len(np.load(builder / 'tree_emb.npy'))}"


def run(command: list[Any], log: Path, folder: Path | None = None) -> None:
    with log.open("w") as file:
        status = subprocess.run(command, cwd=folder, stdout=file, stderr=file).returncode
    if status != 0:
        raise RuntimeError(" ".join(log.read_text(errors="replace").splitlines()[-2:])[-400:])


def difference(actual: Any, expected: Any) -> float:
    gap = float(np.linalg.norm(np.subtract(actual, expected, dtype="float64")))
    if not math.isfinite(gap):
        return math.inf
    return gap and gap / max(float(np.linalg.norm(expected)), 1e-30)


def compare(lockstep: Path, case: Path) -> tuple[bool, str]:
    shutil.rmtree(case / "out", ignore_errors=True)
    command = [lockstep, "run", case / "job.pbtxt", "--output", case / "out", "--device", "cpu"]
    run([*command, "--train", case / "steps.txt", "--set", "strategy.precision=FP32"], case / "log")
    paddles = json.loads((case / "paddle.json").read_text())
    printed = (case / "out/fetches.txt").read_text()
    losses = np.array(re.findall(r"(?i)\b(?:cost|loss)\[1\]:\[(.*?)\]", printed), float)
    of_loss = max(itertools.starmap(difference, zip(losses, paddles["losses"], strict=True)))
    weights = load_file(case / "out/model.safetensors")
    shutil.rmtree(case / "out")
    gaps = {
        name: difference(weights[name], expected)
        for name, expected in np.load(case / "after.npz").items()
    }
    # Such a tensor is mostly rounding error: a bias before a batch norm, for one.
    unstable = {name for name, gap in paddles["noise"].items() if gap > TOLERANCE / 10}
    left_out = {name for name in unstable if not gaps[name] < TOLERANCE}
    of_weights = max((gap for name, gap in gaps.items() if name not in left_out), default=1.0)
    (case / "gaps.json").write_text(json.dumps(gaps))
    text = f"{of_loss:.0e}, {of_weights:.0e}"
    if left_out:
        text += f" (without {len(left_out)} of {len(gaps)})"
    agrees = of_loss < TOLERANCE and of_weights < TOLERANCE and len(left_out) < len(gaps) / 5
    return agrees, text


def survey(model: str, work: Path, lockstep: Path) -> str:
    name = Path(model).name
    models, folder = work / "PaddleRec/models", work / name
    config = models / model / CONFIGS.get(name, "config.yaml")
    folder.mkdir(exist_ok=True)
    cells = [name]
    try:
        needed = overrides(make_up_tree(models) if name == "tdm" else NEEDED.get(name, ""))
        if not (folder / "job/job.pbtxt").exists():
            export = [sys.executable, ROOT / "scripts/paddlerec_export.py", config]
            run([*export, "--to", folder / "job", *needed], folder / "export.log")
        run([lockstep, "check", folder / "job/job.pbtxt"], folder / "check.log")
        cells.append("passes")
        # Adam turns a gradient that is only rounding error into a full step, and SGD does not.
        # One step shows the gradients alone, before a ReLU's flip can grow.
        for optimizer in ("own", "SGD", "gradient"):
            case = folder / optimizer
            if not (case / "paddle.json").exists():
                record = [
                    sys.executable,
                    ROOT / "benchmarks/paddlerec_record.py",
                    optimizer,
                    config,
                ]
                changed = overrides(CHANGED.get(name, ""))
                run([*record, "--to", case, *needed, *changed], folder / "record.log")
            agrees, text = compare(lockstep, case)
            cells.append(text)
            if agrees:
                break
    except RuntimeError as error:
        cells.append(f"fails: {error}")
    return f"| {' | '.join(cells + [''] * (5 - len(cells)))} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("models", nargs="*", help="such as deepfm (default: all)")
    parser.add_argument("--lockstep", type=Path, default=ROOT / "build/lockstep")
    arguments = parser.parse_args()
    work = arguments.work.resolve()
    # Some readers write files beside themselves.
    if not (work / "PaddleRec").exists():
        for part in ("models", "tools"):
            shutil.copytree(arguments.checkout / part, work / "PaddleRec" / part)
        make_up_movies(work / "PaddleRec/models")
    print(f"| Model | `check` | Own optimizer | SGD | First gradients |\n{'|---' * 5}|")
    for model in (STATIC + DYGRAPH).split():
        if not arguments.models or Path(model).name in arguments.models:
            print(survey(model, work, arguments.lockstep.resolve()), flush=True)


if __name__ == "__main__":
    main()
