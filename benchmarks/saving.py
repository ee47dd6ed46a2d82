#!/usr/bin/env python3
"""Measures what checkpoints and published versions cost, with growing tables. It needs NumPy.

hours   follows hourly partitions that each change 1% of the keys: bytes written, and the disk
shares  resumes and saves a sharded table on other numbers of ranks: each rank's bytes
whole   times a checkpoint of all rows. It works with release 0.1.0 too
"""

import argparse
import contextlib
import json
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from commands import polls, started
from tables import BATCH, SLOTS, TIMEOUT_S, WIDTH, write_numbered_rows

# A row, and Adagrad's state.
KEY_BYTES = 2 * WIDTH * 4
NAMES = [f"s{slot}" for slot in range(SLOTS)]


class Follower:
    """An hourly job, whose first hour has every key once."""

    def __init__(self, options: argparse.Namespace, folder: Path, epochs: int = 0) -> None:
        self.options, self.folder, self.output = options, folder, folder / "out"
        self.rows = options.keys // SLOTS
        self.hours = 0
        first = self.add_hour(np.arange(self.rows))
        following = 'partitions { folder: "logs" poll_seconds: 0.05 guard: false }'
        (folder / "job.pbtxt").write_text(f"""
            data {{
              {f'train: "{first}"' if epochs else ""}
              csv {{ columns: {["y", *NAMES]} delimiter: "\\t" }}
              label {{ name: "y" }} sparse {{ name: {NAMES} }} batch_size: {BATCH}
            }}
            model {{ dnn {{ embedding_dim: {WIDTH} hidden: 16 }} }}
            table_optimizer {{ adagrad {{}} }}
            strategy {{ expected_rows: {options.keys} }}
            {f"epochs: {epochs} checkpoint {{ every_seconds: 0 }}" if epochs else following}
        """)

    def add_hour(self, numbers: np.ndarray) -> Path:
        name = str(np.datetime64("2024-03-01T00") + self.hours).replace("T", "/")
        self.hours += 1
        (self.folder / "logs" / name).mkdir(parents=True)
        path = self.folder / "logs" / name / "part-0"
        write_numbered_rows(path, numbers)
        path.with_name("_SUCCESS").touch()
        return path

    @contextlib.contextmanager
    def running(self, *arguments: str) -> Iterator[None]:
        job = self.folder / "job.pbtxt"
        command = [self.options.lockstep, "run", job, "--output", self.output, *arguments]
        with started([*command, "--device", self.options.device]) as self.process:
            yield

    def ask(self, command: str, *arguments: str) -> str:
        words = [self.options.lockstep, command, "--connect", str(self.output), *arguments]
        return subprocess.run(words, capture_output=True, text=True, timeout=TIMEOUT_S).stdout

    def wait_for(self, condition: Callable[[dict[str, Any]], object]) -> dict[str, Any]:
        for _ in polls(self.process, TIMEOUT_S):
            status: dict[str, Any] = json.loads(self.ask("status", "--json") or "{}")
            if status.get("ranks") and condition(status):
                return status
            time.sleep(0.1)
        raise RuntimeError("the job has ended")

    def wait_until_idle(self) -> list[int]:
        """Gives the trainers' process ids."""
        ledger = self.output / "partitions.jsonl"
        status = self.wait_for(
            lambda status: (
                ledger.exists()
                and len(ledger.read_text().splitlines()) == self.hours
                and all(rank["phase"] == "waiting" for rank in status["ranks"])
            )
        )
        return [rank["pid"] for rank in status["ranks"]]


def counter(pid: int, name: str) -> int:
    lines = Path(f"/proc/{pid}/io").read_text().splitlines()
    return int(dict(line.split(": ") for line in lines)[name])


def disk_bytes(folder: Path) -> int:
    """Counts a file with several names once."""
    sizes = {}
    for path in folder.rglob("*"):
        with contextlib.suppress(OSError):
            sizes[path.stat().st_ino] = path.stat().st_size
    return sum(sizes.values())


def hours(job: Follower) -> None:
    random = np.random.default_rng(0)
    state, changed = job.options.keys * KEY_BYTES, job.rows // 100
    with job.running():
        (pid,) = job.wait_until_idle()

        def cost_of(rows: int) -> tuple[int, float]:
            before = counter(pid, "wchar")
            job.add_hour(random.choice(job.rows, rows, replace=False))
            start = time.monotonic()
            job.wait_until_idle()
            return counter(pid, "wchar") - before, time.monotonic() - start

        result = {"empty_hour_bytes": cost_of(0)[0], "one_row_bytes": cost_of(1)[0]}
        costs, checkpoints, everything = [], [], []
        for _ in range(job.options.hours):
            costs.append(cost_of(changed))
            checkpoints.append(disk_bytes(job.output / "checkpoints"))
            everything.append(disk_bytes(job.output))
    written = [cost[0] / (changed * SLOTS * KEY_BYTES) for cost in costs]
    figures = {
        "median_written_over_changed": statistics.median(written),
        "mean_written_over_changed": statistics.mean(written),
        "median_hour_s": statistics.median(cost[1] for cost in costs),
        "most_checkpoints_over_state": max(checkpoints) / state,
        "most_output_over_state": max(everything) / state,
    }
    print(json.dumps(result | {name: round(value, 2) for name, value in figures.items()}))


def loopback_bytes() -> int:
    return int(Path("/sys/class/net/lo/statistics/tx_bytes").read_text())


def shares(job: Follower) -> None:
    sharded = ["--set", "strategy.tables=SHARDED", "--ranks"]
    with job.running(*sharded, "1"):
        job.wait_until_idle()
    print(
        "| Ranks | Saved by | Most read | Most written | Sent while saving |\n" + "|---" * 5 + "|"
    )
    saved_by = 1
    for ranks in [2, 16, 8, 3]:
        share = job.options.keys * KEY_BYTES / ranks
        with job.running(*sharded, str(ranks)):
            read = max(counter(pid, "rchar") for pid in job.wait_until_idle())
            sent = loopback_bytes()
            job.ask("checkpoint")
            sent = loopback_bytes() - sent
        pieces = max(job.output.glob("checkpoints/step-*")).glob("*.piece")
        written = max(piece.stat().st_size for piece in pieces)
        cells = f"{read / share:.2f} | {written / share:.2f} | {sent / 1e6:.1f} MB"
        print(f"| {ranks} | {saved_by} | {cells} |", flush=True)
        saved_by = ranks


def whole(job: Follower) -> None:
    def train_every_row() -> None:
        epoch = job.wait_for(lambda _: True)["ranks"][0]["epoch"]
        job.wait_for(lambda status: status["ranks"][0]["epoch"] > max(epoch, 1) + 1)

    with job.running():
        for _ in range(3):
            train_every_row()
            start = time.monotonic()
            job.ask("checkpoint")
            seconds = time.monotonic() - start
            pause = job.wait_for(lambda _: True)["ranks"][0]["checkpoint_pause_seconds"]
            print(
                json.dumps({"saved_s": round(seconds, 2), "paused_s": round(pause, 2)}), flush=True
            )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parts = {"hours": hours, "shares": shares, "whole": whole}
    parser.add_argument("part", choices=parts)
    parser.add_argument("--lockstep", default=str(Path(__file__).parent.parent / "build/lockstep"))
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--keys", type=int, default=10_000_000)
    parser.add_argument("--hours", type=int, default=200)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        parts[options.part](Follower(options, Path(folder), 10**6 * (options.part == "whole")))


if __name__ == "__main__":
    main()
