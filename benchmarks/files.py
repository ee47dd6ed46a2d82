#!/usr/bin/env python3
"""Measures whole runs from files, and prints a Markdown table.

It gives `run`'s rate from Criteo text and from the row cache beside `bench`'s, the time from launch
to the first step, and how time and host memory grow with the rows. Runs
whose rate is all that counts are killed once it is known, so that no large model is saved.
"""

import argparse
import contextlib
import json
import os
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from commands import MIB, TIMEOUT_S, family_of, polls, resident_bytes, started

FILE_CASES = ["deepfm:8192", "dlrm:8192"]
# An epoch reads one file under this many names.
COPIES = 4


def points_in(metrics: Path) -> list[dict[str, Any]]:
    """The whole lines about training steps."""
    lines = metrics.read_text().split("\n")[:-1] if metrics.exists() else []
    return [point for point in map(json.loads, lines) if "rows" in point]


def timed_rows(points: list[dict[str, Any]]) -> tuple[int, float]:
    """Rows and seconds after the first epoch, the pauses between epochs included."""
    rows, seconds = 0, 0.0
    for before, point in zip(points, points[1:], strict=False):
        if before["epoch"] > 1 and "samples_per_s" in point:
            rows += point["rows"] - before["rows"]
            seconds += (point["rows"] - before["rows"]) / point["samples_per_s"]
    return rows, seconds


def show(case: str, measure: str, figure: str) -> None:
    print(f"| `{case}` | {measure} | {figure} |", flush=True)


@dataclass
class Bench:
    lockstep: Path
    device: str
    settings: list[str]
    folder: Path
    seconds: float

    def options(self, *settings: str) -> list[str]:
        fields = [*settings, *self.settings]
        return ["--device", self.device, *(word for field in fields for word in ("--set", field))]

    def synthesize(self, workloads: set[str], rows: int) -> None:
        with contextlib.ExitStack() as stack:
            synth = [self.lockstep, "synth", "--rows", rows, "--to"]
            commands = [[*synth, self.folder / workload, workload] for workload in workloads]
            for process in [stack.enter_context(started(command)) for command in commands]:
                process.wait(TIMEOUT_S)

    def step(self, case: str) -> dict[str, Any]:
        """The line of `bench`."""
        with started([self.lockstep, "bench", case, *self.options()]) as process:
            line = process.communicate(timeout=TIMEOUT_S)[0]
        return dict(json.loads(line))

    def run(self, case: str, copies: int, *settings: str) -> tuple[list[Any], Path]:
        """A command that trains on the case's file, and its output folder."""
        workload, batch = case.split(":")
        data = self.folder / workload
        output = Path(tempfile.mkdtemp(dir=self.folder)) / "out"
        command = [self.lockstep, "run", data / "job.pbtxt", "--output", output]
        for copy in range(copies):
            path = data / f"train{copy}.txt"
            if not path.exists():
                path.hardlink_to(data / "train.txt")
            command += ["--train", path]
        fields = [f"data.batch_size={batch}", "checkpoint.keep=0", *settings]
        return [*command, *self.options(*fields)], output

    def rate(self, case: str, *settings: str) -> tuple[float, float]:
        """Rows a second, and the seconds to the first step with empty kernel caches."""
        command, output = self.run(case, COPIES, "epochs=1000000", *settings)
        caches = dict.fromkeys(("XDG_CACHE_HOME", "CUDA_CACHE_PATH"), str(output.parent))
        began, first_step = time.monotonic(), 0.0
        with started(command, env=os.environ | caches) as process:
            for _ in polls(process):
                points = points_in(output / "metrics.jsonl")
                if points and not first_step:
                    first_step = time.monotonic() - began
                rows, seconds = timed_rows(points)
                if seconds >= self.seconds:
                    return rows / seconds, first_step
        sys.exit(f"{case} ended before it had trained for {self.seconds} s")

    def whole_run(self, case: str, copies: int) -> tuple[float, float, int]:
        """Seconds in all, seconds of training, and the largest process's peak of memory."""
        command, output = self.run(case, copies)
        began = time.monotonic()
        with started(command) as process:
            peak = max(
                resident_bytes(pid) for _ in polls(process) for pid in family_of(process.pid)
            )
        report = json.loads((output / "report.json").read_text())
        return time.monotonic() - began, report["rows"]["trained"] / report["samples_per_s"], peak


def show_rates(bench: Bench, case: str, line: dict[str, Any]) -> None:
    best = line["samples_per_s"]
    show(case, "Rows a second in `bench`", f"{best:,}")
    precision = f"strategy.precision={line['precision']}"
    text, first_step = bench.rate(case, precision)
    show(case, "Rows a second from text", f"{text:,.0f}")
    cached, _ = bench.rate(case, precision, f"data.cache={bench.folder / 'rows'}")
    show(case, "Rows a second from the cache", f"{cached:,.0f}, {cached / best:.0%} of `bench`")
    show(case, "Launch to first step, empty kernel cache", f"{first_step:.2f} s")


def show_growth(bench: Bench, case: str, rows: int) -> None:
    # The first run fills the kernel cache.
    _, small, large = (bench.whole_run(case, copies) for copies in (1, COPIES, 10 * COPIES))
    measures = [("Whole run", "s", 1), ("Training", "s", 1), ("Peak host memory", "MiB", MIB)]
    for (name, unit, size), few, many in zip(measures, small, large, strict=True):
        figure = f"{few / size:.2f} and {many / size:.2f} {unit}, {many / few:.2f} times"
        show(case, f"{name}, {COPIES * rows:,} rows and ten times as many", figure)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=FILE_CASES, metavar="WORKLOAD:BATCH")
    parser.add_argument("--lockstep", default=Path(__file__).parent.parent / "build/lockstep")
    parser.add_argument("--device", default="cuda", choices=["cpu", "cuda"])
    parser.add_argument("--rows", type=int, default=2_000_000, help="in each workload's file")
    parser.add_argument("--seconds", type=float, default=1.5, help="to time each rate for")
    parser.add_argument("--set", action="append", default=[], metavar="FIELD=VALUE")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(args.lockstep, args.device, args.set, Path(folder), args.seconds)
        print("| Case | Measure | Figure |\n|---|---|---|")
        bench.synthesize({case.split(":")[0] for case in args.cases}, args.rows)
        for case in args.cases:
            show_rates(bench, case, bench.step(case))
        show_growth(bench, args.cases[0], args.rows)


if __name__ == "__main__":
    main()
