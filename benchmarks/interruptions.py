#!/usr/bin/env python3
"""Measures the share of its speed that `dlrm` with Adagrad keeps while it saves, and a kill's cost.

Each epoch has as many ids as each table has rows, and the learning rate is too low for gradients to
vanish, so every checkpoint must write all of the state.
The share is against a run that saves nothing. A kill costs the restart, and the steps since the
last snapshot, whose mean age comes from the whole run. It needs NumPy, and room in $TMPDIR for
one more copy of the state than the job keeps checkpoints.
"""

import argparse
import contextlib
import json
import os
import re
import signal
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from commands import TIMEOUT_S, started
from recovery import Status, Watcher

BATCH = 8192


def write_job(options: argparse.Namespace, folder: Path) -> None:
    """`synth` gives the job, whose rows are then replaced."""
    command = [options.lockstep, "synth", "dlrm", "--rows", "1", "--to", folder]
    subprocess.run(command, check=True, timeout=TIMEOUT_S, capture_output=True)
    job = (folder / "job.pbtxt").read_text()
    sizes = [-(-int(rows) // options.shrink) for rows in re.findall(r"rows: (\d+)", job)]
    kept = iter(sizes)
    job = re.sub(r"rows: \d+", lambda _: "" if options.growing else f"rows: {next(kept)}", job)
    (folder / "job.pbtxt").write_text(job)

    ids = np.array(sizes, np.uint32)
    digits = np.frombuffer(b"0123456789abcdef", np.uint8)
    start = np.frombuffer(b"0" + b"\t1" * 13, np.uint8)
    with (folder / "train.txt").open("wb") as file:
        for first in range(0, int(ids.max()), BATCH):
            numbers = np.arange(first, first + BATCH, dtype=np.uint32)[:, None] % ids
            cells = np.full((*numbers.shape, 8), ord("\t"), np.uint8)
            for place in range(1, 8):
                cells[..., place] = digits[numbers >> 4 * (place - 1) & 15]
            ends = np.full((BATCH, 1), ord("\n"), np.uint8)
            lines = np.hstack([np.tile(start, (BATCH, 1)), cells.reshape(BATCH, -1), ends])
            lines[::3, 0] = ord("1")
            file.write(lines.tobytes())


@contextlib.contextmanager
def running(options: argparse.Namespace, folder: Path, *more: str) -> Iterator[Watcher]:
    settings = [
        "epochs=1000000",
        f"data.batch_size={options.batch}",
        f"data.cache={folder / 'rows'}",
    ]
    settings += ["optimizer=adagrad { learning_rate: 1e-6 }", *options.set, *more]
    if options.device == "cuda":
        settings.append("strategy.precision=BF16")
    with tempfile.TemporaryDirectory(dir=folder) as name:
        command = [options.lockstep, "run", folder / "job.pbtxt", "--output", name, "--ranks", 1]
        command += ["--device", options.device, *(f"--set={setting}" for setting in settings)]
        with started(command) as run:
            yield Watcher(options.lockstep, Path(name), run)


def next_report(watcher: Watcher) -> tuple[Status, float]:
    """Rank 0's next heartbeat of a new step, and when it came."""
    step = watcher.until(lambda status: status["ranks"])["ranks"][0]["step"]
    status = watcher.until(lambda status: status["ranks"][0]["step"] > step)
    return status["ranks"][0], time.monotonic()


def observe(watcher: Watcher, seconds: float) -> tuple[float, float]:
    """Steps a second, and the mean steps since a snapshot. It takes whole intervals of those."""
    first, start = next_report(watcher)
    behind: list[int] = []
    latest = first["snapshot_step"]
    while True:
        rank = watcher.until(lambda _: True)["ranks"][0]
        if time.monotonic() > start + seconds and (rank["snapshot_step"] > latest or not latest):
            break
        latest = rank["snapshot_step"]
        behind.append(rank["step"] - rank["snapshot_step"])
        time.sleep(0.25)
    last, end = next_report(watcher)
    return (last["step"] - first["step"]) / (end - start), statistics.mean(behind)


def restart_seconds(watcher: Watcher) -> float:
    """From a kill until the job has trained on from its snapshot."""
    before, start = watcher.until(lambda _: True), time.monotonic()
    os.kill(before["ranks"][0]["pid"], signal.SIGKILL)
    watcher.until_training(before["generation"] + 1)
    watcher.until(lambda status: status["ranks"][0]["step"] > before["ranks"][0]["snapshot_step"])
    return time.monotonic() - start


def report(**figures: float) -> None:
    print(json.dumps({name: round(value, 4) for name, value in figures.items()}), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lockstep", default=Path(__file__).parents[1] / "build/lockstep")
    parser.add_argument("--device", default="cuda", choices=["cpu", "cuda"])
    parser.add_argument("--growing", action="store_true", help="tables that grow")
    parser.add_argument("--shrink", type=int, default=1, help="divides the tables' rows")
    parser.add_argument("--batch", type=int, default=BATCH)
    parser.add_argument("--set", action="append", default=[], metavar="FIELD=VALUE")
    parser.add_argument("--seconds", type=float, default=125, help="of training with checkpoints")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="lockstep-interruptions-") as name:
        folder = Path(name)
        write_job(options, folder)
        with running(options, folder, "checkpoint.keep=0") as watcher:
            # The first epoch fills the cache of rows.
            watcher.until(lambda status: status["ranks"] and status["ranks"][0]["epoch"] > 1)
            unhindered, _ = observe(watcher, options.seconds / 5)
        with running(options, folder) as watcher:
            watcher.until(lambda status: status["ranks"] and status["ranks"][0]["snapshot_step"])
            rate, behind = observe(watcher, options.seconds)
            report(steps_per_s=rate, share_of_speed=rate / unhindered, repeated_s=behind / rate)
            restart = restart_seconds(watcher)
            report(restart_s=restart, kill_s=restart + behind / rate)


if __name__ == "__main__":
    main()
