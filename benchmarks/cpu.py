#!/usr/bin/env python3
"""Measures the CPU figures of docs/benchmarks-cpu.md on `deepfm`, and prints Markdown tables.

peers    one core: Lockstep, and eager PyTorch and Paddle if they are installed
threads  one rank on 1, 2, 4... cores
ranks    `lockstep run` with 1, 2, 4... ranks, a core and 512 rows each; and as many
         unconnected jobs, which is the most that the machine allows
start    seconds from launching `lockstep run` until its first step is in metrics.jsonl

The programs that a table compares take turns, and each figure is the median of its turns.
"""

import argparse
import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

BENCHMARKS = Path(__file__).parent
ENVIRONMENTS = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "lockstep"
PARTS = ["peers", "threads", "ranks", "start"]
BATCH = 512
ROWS = 256 * BATCH
TIMEOUT_S = 600
ONE_THREAD = {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


def start(command: list[Any], cores: list[int]) -> subprocess.Popen[str]:
    pinned = ["taskset", "-c", ",".join(map(str, cores)), *map(str, command)]
    pipe = subprocess.PIPE
    return subprocess.Popen(
        pinned, stdout=pipe, stderr=pipe, text=True, env=os.environ | ONE_THREAD
    )


def finish(process: subprocess.Popen[str]) -> str:
    try:
        output, errors = process.communicate(timeout=TIMEOUT_S)
    finally:
        process.kill()
    if process.returncode != 0:
        sys.exit(f"{process.args!r} failed:\n{errors}")
    return output


def figure(name: str, command: list[Any], cores: list[int]) -> float:
    """That field of the last line that the command prints."""
    return float(json.loads(finish(start(command, cores)).splitlines()[-1])[name])


def print_table(header: list[str], rows: list[list[str]]) -> None:
    for cells in [header, ["---"] * len(header), *rows]:
        print("|", " | ".join(cells), "|")
    print(flush=True)


class Benchmark:
    def __init__(self, args: argparse.Namespace, folder: Path) -> None:
        self.args = args
        self.folder = folder
        self.cores = sorted(os.sched_getaffinity(0))
        self.counts = [2**power for power in range(len(self.cores).bit_length())]
        synth = [args.lockstep, "synth", "deepfm", "--rows", ROWS, "--to", folder]
        finish(start(synth, self.cores))

    def in_turns(self, measures: dict[Any, Callable[[], float]]) -> dict[Any, float]:
        turns = [{key: take() for key, take in measures.items()} for _ in range(self.args.turns)]
        print(f"load {os.getloadavg()[0]:.1f}: {turns}", file=sys.stderr)
        return {key: statistics.median(turn[key] for turn in turns) for key in measures}

    def step_us(self, cores: int) -> float:
        command = [self.args.lockstep, "bench", f"deepfm:{BATCH}", "--device", "cpu"]
        return figure("step_us", command, self.cores[:cores])

    def run_command(self, ranks: int, *settings: str, output: str = "out") -> list[Any]:
        """A run into an empty folder."""
        shutil.rmtree(self.folder / output, ignore_errors=True)
        command = [self.args.lockstep, "run", self.folder / "job.pbtxt", "--device", "cpu"]
        command += ["--output", self.folder / output, "--ranks", ranks]
        for setting in [f"data.batch_size={BATCH * ranks}", "checkpoint.keep=0", *settings]:
            command += ["--set", setting]
        return command

    def peers(self) -> None:
        args = self.args
        step_us = partial(figure, "step_us", cores=self.cores[:1])
        measures: dict[str, Callable[[], float]] = {"Lockstep": partial(self.step_us, 1)}
        if shutil.which(args.torch_python):
            eager = ["--device", "cpu", "--modes", "eager", f"deepfm:{BATCH}"]
            measures["Eager PyTorch"] = partial(step_us, [args.torch_python, args.peer, *eager])
        else:
            print(f"PyTorch is left out: there is no {args.torch_python}", file=sys.stderr)
        if shutil.which(args.paddle_python):
            slot_rows = re.findall(r"\brows: (\d+)", (self.folder / "job.pbtxt").read_text())
            script = [BENCHMARKS / "cpu_paddle.py", self.folder / "train.txt", *slot_rows]
            measures["Paddle"] = partial(step_us, [args.paddle_python, *script])
        else:
            print(f"Paddle is left out: there is no {args.paddle_python}", file=sys.stderr)
        times = self.in_turns(measures)
        print_table(
            ["Program", "µs a step", "Lockstep's lead"],
            [[name, f"{us:,.0f}", f"{us / times['Lockstep']:.2f}"] for name, us in times.items()],
        )

    def threads(self) -> None:
        times = self.in_turns({cores: partial(self.step_us, cores) for cores in self.counts})
        print_table(
            ["Cores, one rank", "µs a step", "Gain"],
            [[str(cores), f"{us:,.0f}", f"{times[1] / us:.2f}"] for cores, us in times.items()],
        )

    def ranks(self) -> None:
        def rate(ranks: int) -> float:
            command = self.run_command(ranks, f"epochs={ranks}")
            return figure("samples_per_s", command, self.cores[:ranks])

        def rate_apart(jobs: int) -> float:
            cores = self.cores[:jobs]
            runs = [start(self.run_command(1, output=f"out{core}"), [core]) for core in cores]
            return sum(float(json.loads(finish(run))["samples_per_s"]) for run in runs)

        measures: dict[str, Callable[[], float]] = {"1 rank": partial(rate, 1)}
        for count in self.counts[1:]:
            measures[f"{count} ranks"] = partial(rate, count)
            measures[f"{count} unconnected jobs"] = partial(rate_apart, count)
        rates = self.in_turns(measures)
        one = rates["1 rank"]
        print_table(
            ["A core each", "Rows a second", "Gain"],
            [[name, f"{rows:,.0f}", f"{rows / one:.2f}"] for name, rows in rates.items()],
        )

    def first_step_seconds(self) -> float:
        command = self.run_command(1)
        metrics = self.folder / "out/metrics.jsonl"
        began = time.perf_counter()
        process = start(command, self.cores)
        while process.poll() is None and time.perf_counter() - began < TIMEOUT_S:
            if metrics.exists() and metrics.stat().st_size > 0:
                break
            time.sleep(0.002)
        seconds = time.perf_counter() - began
        finish(process)
        return seconds

    def start(self) -> None:
        seconds = self.in_turns({"first step": self.first_step_seconds})["first step"]
        print(f"The first step came {seconds:.2f} s after launch.\n")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", metavar="PART", help="default: all")
    parser.add_argument("--lockstep", default=BENCHMARKS.parent / "build/lockstep")
    parser.add_argument("--peer", default=BENCHMARKS / "peer.py", help="PyTorch's script")
    parser.add_argument("--torch-python", default=ENVIRONMENTS / "torch/bin/python")
    parser.add_argument("--paddle-python", default=ENVIRONMENTS / "paddle/bin/python")
    parser.add_argument("--turns", type=int, default=3)
    args = parser.parse_args()
    if unknown := set(args.parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()!r}; choose from {', '.join(PARTS)}")
    if args.turns < 1:
        parser.error("--turns must be at least 1")
    with tempfile.TemporaryDirectory() as folder:
        benchmark = Benchmark(args, Path(folder))
        for part in args.parts or PARTS:
            getattr(benchmark, part)()


if __name__ == "__main__":
    main()
