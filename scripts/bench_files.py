#!/usr/bin/env python3
"""Measures whole runs from files, and prints a Markdown table.

It gives `run`'s rate from Criteo text and from the row cache beside `bench`'s, the time from launch
to the first step, the peak of GPU memory, and how time and host memory grow with the rows. Runs
whose rate is all that counts are killed once it is known, so that no large model is saved.
"""

import argparse
import contextlib
import ctypes
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

MEMORY_CASES = ["deepfm:512", "deepfm:8192", "dlrm:8192", "slotdnn:2048"]
FILE_CASES = ["deepfm:8192", "dlrm:8192"]
# An epoch reads one file under this many names.
COPIES = 4
POLL_S = 0.02
TIMEOUT_S = 120
MIB = 2**20


class Gpu:
    """Reads the first GPU's free memory. It holds a CUDA context, and does nothing in it."""

    def __init__(self) -> None:
        self.driver = ctypes.CDLL("libcuda.so.1")
        context = ctypes.c_void_p()
        self.call("cuInit", 0)
        self.call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
        self.call("cuCtxSetCurrent", context)

    def call(self, name: str, *arguments: object) -> None:
        if status := getattr(self.driver, name)(*arguments):
            raise RuntimeError(f"{name} failed with CUDA error {status}")

    def free(self) -> int:
        free, total = ctypes.c_size_t(), ctypes.c_size_t()
        self.call("cuMemGetInfo_v2", ctypes.byref(free), ctypes.byref(total))
        return free.value

    def peak_of(self, process: subprocess.Popen[str], free_before: int) -> int:
        return max(free_before - self.free() for _ in polls(process))

    def context_bytes(self) -> int:
        """What another process takes, if it only opens a context."""
        code = "import time, bench_files; bench_files.Gpu(); time.sleep(0.3)"
        free = self.free()
        with started([sys.executable, "-B", "-c", code], cwd=Path(__file__).parent) as process:
            return self.peak_of(process, free)


def family_of(pid: int) -> list[int]:
    """The process and its descendants, parents first."""
    parents = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError, IndexError):
            parents[int(stat.parent.name)] = int(stat.read_text().rpartition(")")[2].split()[1])
    family = [pid]
    for member in family:
        family.extend(child for child, parent in parents.items() if parent == member)
    return family


def resident_bytes(pid: int) -> int:
    with contextlib.suppress(OSError, IndexError):
        return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    return 0


@contextlib.contextmanager
def started(command: list[Any], **options: Any) -> Iterator[subprocess.Popen[str]]:
    """Kills what is left of the command at the end, and shows its log if it failed."""
    with tempfile.TemporaryFile("w+") as log:
        words = list(map(str, command))
        process = subprocess.Popen(words, stdout=subprocess.PIPE, stderr=log, text=True, **options)
        try:
            yield process
        finally:
            failed = process.poll()
            for pid in family_of(process.pid) if failed is None else []:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            # The pipe closes once those that inherited it have ended too.
            process.communicate(timeout=TIMEOUT_S)
            if failed:
                log.seek(0)
                sys.exit(f"{' '.join(words)} failed:\n{log.read()}")


def polls(process: subprocess.Popen[str]) -> Iterator[None]:
    """Yields at intervals while the process runs, and once after it has ended."""
    deadline = time.monotonic() + TIMEOUT_S
    while process.poll() is None:
        if time.monotonic() > deadline:
            raise TimeoutError(f"{process.args!r} ran for more than {TIMEOUT_S} s")
        yield
        time.sleep(POLL_S)
    yield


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

    def step(self, case: str, gpu: Gpu | None) -> tuple[dict[str, Any], int]:
        """The line of `bench`, and the most GPU memory that it took."""
        free = gpu.free() if gpu else 0
        with started([self.lockstep, "bench", case, *self.options()]) as process:
            peak = gpu.peak_of(process, free) if gpu else 0
            line = process.communicate(timeout=TIMEOUT_S)[0]
        return json.loads(line), peak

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
    _, small, large = (bench.whole_run(case, copies) for copies in (1, 1, 10))
    measures = [("Whole run", "s", 1), ("Training", "s", 1), ("Peak host memory", "MiB", MIB)]
    for (name, unit, size), few, many in zip(measures, small, large, strict=True):
        figure = f"{few / size:.2f} and {many / size:.2f} {unit}, {many / few:.2f} times"
        show(case, f"{name}, {rows:,} rows and ten times as many", figure)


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
        gpu = Gpu() if args.device == "cuda" else None
        context = gpu.context_bytes() if gpu else 0
        lines = {}
        for case in dict.fromkeys([*(MEMORY_CASES if gpu else []), *args.cases]):
            lines[case], peak = bench.step(case, gpu)
            if gpu:
                measure = f"Peak GPU memory, less a context's {context / MIB:.0f} MiB"
                show(case, measure, f"{(peak - context) / MIB:,.0f} MiB")
        bench.synthesize({case.split(":")[0] for case in args.cases}, args.rows)
        for case in args.cases:
            show_rates(bench, case, lines[case])
        show_growth(bench, args.cases[0], args.rows)


if __name__ == "__main__":
    main()
