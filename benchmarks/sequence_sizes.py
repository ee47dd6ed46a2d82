#!/usr/bin/env python3
"""Measures long sequences and a large catalogue, on synthetic rows. It needs NumPy.

long       trains MLPerf's HSTU shape on some sequences, and then on ten times as many
catalogue  ranks 10 million items for 4,096 users. It writes 2 GB to $TMPDIR
"""

import argparse
import json
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
from commands import MIB, memory_meter, polls, started

TIMEOUT_S = 1800
LENGTH = 4096
LONG_JOB = f"""
    data {{
      train: "rows.csv" items: "items.csv" batch_size: 16
      sequence {{ name: "item" rows: 100000 max_length: {LENGTH} }}
    }}
    model {{ hstu {{ sequence: "item" embedding_dim: 512 blocks: 3 heads: 4 }} }}
    strategy {{ precision: BF16 }}
    checkpoint {{ keep: 0 }}
"""
CATALOGUE_JOB = """
    data {{
      train: "rows.csv" items: "items.csv" batch_size: 256
      sequence {{ name: "item" rows: {items} }}
    }}
    model {{ sasrec {{ sequence: "item" embedding_dim: 32 }} }}
    optimizer {{ sgd {{}} }}
    checkpoint {{ keep: 0 }}
"""


def write_files(folder: Path, job: str, rows: int, longest: int, items: int) -> Path:
    """Lengths are uniform from 2 up, and ids follow Zipf's law."""
    folder.mkdir()
    random = np.random.default_rng(0)
    lists = (items ** random.random(size) for size in random.integers(2, longest + 2, rows))
    lines = ("|".join(map(str, ids.astype(int).tolist())) for ids in lists)
    (folder / "rows.csv").write_text("\n".join(["item", *lines]))
    (folder / "items.csv").write_text("\n".join(["item", *map(str, range(items))]))
    (folder / "job.pbtxt").write_text(job)
    return folder


def train(options: argparse.Namespace, folder: Path) -> str:
    command = [options.lockstep, "run", folder / "job.pbtxt", "--output", folder / "out"]
    command += ["--device", options.device, "--ranks", "1"]
    return subprocess.check_output(command, text=True, timeout=TIMEOUT_S)


def long_sequences(options: argparse.Namespace, parent: Path) -> None:
    for rows in (options.rows, 10 * options.rows):
        folder = write_files(parent / str(rows), LONG_JOB, rows, LENGTH, 100_000)
        report = json.loads(train(options, folder))
        seconds = round(rows / report["samples_per_s"], 3)
        print(json.dumps({"rows": rows, "train_s": seconds, "loss": report["train"]["loss"]}))


def large_catalogue(options: argparse.Namespace, parent: Path) -> None:
    users, items = 4096, options.items
    folder = write_files(parent / "job", CATALOGUE_JOB.format(items=items), users, 50, items)
    train(options, folder)
    used_by = memory_meter(options.device)
    command = [options.lockstep, "recommend", folder / "out", folder / "rows.csv", "--top", "1"]
    start = time.monotonic()
    # One item a row fits the pipe, which nothing reads meanwhile.
    with started([*command, "--device", options.device]) as process:
        peak = max(used_by(process) for _ in polls(process, TIMEOUT_S))
    result = {"items": items, "users": users, "recommend_s": round(time.monotonic() - start, 1)}
    print(json.dumps(result | {"peak_mib": peak // MIB, "scores_mib": 4 * users * items // MIB}))


def main() -> None:
    parts = {"long": long_sequences, "catalogue": large_catalogue}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("part", choices=parts)
    parser.add_argument("--lockstep", default=Path(__file__).parents[1] / "build/lockstep")
    parser.add_argument("--device", default="cuda", choices=["cpu", "cuda"])
    parser.add_argument("--rows", type=int, default=800)
    parser.add_argument("--items", type=int, default=10_000_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        parts[options.part](options, Path(folder))


if __name__ == "__main__":
    main()
