#!/usr/bin/env python3
"""Measures how training scales with the ranks, and prints a Markdown table.

modelled: one GPU as a rank of 8 and of 64, by `bench --ranks`.
cpu:      `deepfm` on real CPU ranks of one thread and 512 rows each, from cached rows.
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

from commands import TIMEOUT_S, polls, started
from files import COPIES, Bench, points_in, timed_rows

CASES = ["deepfm:8192", "dlrm:8192", "dcnv2:8192", "hstu:128"]
CPU_ROWS = 512


def modelled(args: argparse.Namespace) -> None:
    print(
        "| Case | Ranks | Modelled step, µs | With a free network | MB sent | Of one rank's rate |"
    )
    print("|---|---|---|---|---|---|")
    settings = [word for field in args.set for word in ("--set", field)]
    for case in args.cases:
        alone = 0.0
        for ranks in (1, *(args.ranks or (8, 64))):
            command = [args.lockstep, "bench", case, "--ranks", str(ranks), "--rounds", "3"]
            command += ["--device", args.device, *settings]
            line = json.loads(subprocess.check_output(command, timeout=TIMEOUT_S))
            step = line["step_us"]
            alone = alone or step
            cells = [f"`{case}`", ranks, step, line.get("compute_us", step)]
            cells += [f"{line.get('sent_bytes', 0) / 1e6:.1f}", f"{alone / step:.0%}"]
            print("|", " | ".join(map(str, cells)), "|", flush=True)


def cpu_rate(bench: Bench, ranks: int) -> float:
    settings = ["epochs=1000000", "strategy.cpu_threads=1", f"data.cache={bench.folder / 'rows'}"]
    command, output = bench.run(f"deepfm:{CPU_ROWS * ranks}", COPIES, *settings)
    with started([*command, "--ranks", ranks]) as process:
        for _ in polls(process):
            rows, seconds = timed_rows(points_in(output / "metrics.jsonl"))
            if seconds >= bench.seconds:
                return rows / seconds
    raise SystemExit(f"the job ended before it had trained for {bench.seconds} s")


def cpu(args: argparse.Namespace) -> None:
    print("| Ranks | Rows a second | Times one rank |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(args.lockstep, "cpu", args.set, Path(folder), args.seconds)
        bench.synthesize({"deepfm"}, args.rows)
        alone = 0.0
        for ranks in (1, *(args.ranks or (8,))):
            rate = cpu_rate(bench, ranks)
            alone = alone or rate
            print(f"| {ranks} | {rate:,.0f} | {rate / alone:.2f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("part", choices=["modelled", "cpu"])
    parser.add_argument("cases", nargs="*", default=CASES, metavar="WORKLOAD:BATCH")
    parser.add_argument("--lockstep", default=Path(__file__).parent.parent / "build/lockstep")
    parser.add_argument("--device", default="cuda", choices=["cpu", "cuda"])
    parser.add_argument("--ranks", type=int, nargs="+", help="beside one")
    parser.add_argument("--rows", type=int, default=100_000, help="in the CPU ranks' file")
    parser.add_argument("--seconds", type=float, default=5, help="to time each rate for")
    parser.add_argument("--set", action="append", default=[], metavar="FIELD=VALUE")
    args = parser.parse_args()
    {"modelled": modelled, "cpu": cpu}[args.part](args)


if __name__ == "__main__":
    main()
