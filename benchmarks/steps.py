#!/usr/bin/env python3
"""Times Lockstep's step and PyTorch's, one after the other, and prints a Markdown table.

PyTorch's time is that of the fastest mode of benchmarks/peer.py. Another peer must take the same
arguments, and print JSON lines with `workload`, `batch`, `mode` and `step_us`.

Lockstep's memory and its time to the first step come from another run, with empty kernel caches.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from chart import bar_chart
from commands import MIB, Gpu, started

DEFAULT_CASES = ["deepfm:512", "deepfm:8192", "dlrm:8192", "slotdnn:2048", "dcnv2:8192"]
DEFAULT_CASES += ["mmoe:4096", "din:4096", "sasrec:256", "hstu:128", "twotower:8192"]
# The field that sets the embeddings' width, where the preset is not named after the workload.
WIDTH_FIELDS = {
    "slotdnn": "model.dnn.embedding_dim",
    "dcnv2": "model.layer[2].embedding.dim",
    "twotower": "model.two_tower.embedding_dim",
}
TIMEOUT_S = 900


def case_of(line: dict[str, Any]) -> str:
    return f"{line['workload']}:{line['batch']}"


def width_setting(workload: str, dim: int) -> str:
    field = WIDTH_FIELDS.get(workload, f"model.{workload}.embedding_dim")
    return f"{field}={dim}"


def measure(command: list[Any]) -> list[dict[str, Any]]:
    """Runs the command, echoes its lines to standard error, and returns them."""
    output = subprocess.check_output(command, text=True, timeout=TIMEOUT_S)
    sys.stderr.write(output)
    return [json.loads(line) for line in output.splitlines()]


def first_start(command: list[Any], gpu: Gpu | None) -> dict[str, Any]:
    """The seconds to the first step, and the most GPU memory beyond a bare context's."""
    context, free = (gpu.context_bytes, gpu.free()) if gpu else (0, 0)
    with tempfile.TemporaryDirectory() as empty:
        caches = dict.fromkeys(("XDG_CACHE_HOME", "CUDA_CACHE_PATH"), empty)
        with started([*command, "--rounds", 1], env=os.environ | caches) as process:
            peak = gpu.peak_of(process, free) if gpu else 0
            output = process.communicate(timeout=TIMEOUT_S)[0]
    return {"first_step_s": json.loads(output)["first_step_s"], "peak_mib": (peak - context) // MIB}


def compare(args: argparse.Namespace, case: str, gpu: Gpu | None) -> dict[str, Any]:
    """Lockstep's line, with the peer's fastest mode and its time added."""
    ours = [args.lockstep, "bench", "--device", args.device, case]
    theirs = [args.torch_python, args.peer, "--device", args.device, case]
    if args.modes:
        theirs += ["--modes", args.modes]
    if args.dim:
        ours += ["--set", width_setting(case.partition(":")[0], args.dim)]
        theirs += ["--dim", str(args.dim)]
    (line,) = measure(ours)
    line |= first_start(ours, gpu)
    peer = min(measure(theirs), key=lambda it: it["step_us"])
    return line | {f"peer_{key}": peer.get(key, 0) for key in ("mode", "step_us", "peak_mib")}


def speed_up(result: dict[str, Any]) -> float:
    return float(result["peer_step_us"] / result["step_us"])


def print_table(results: list[dict[str, Any]]) -> None:
    print("| Case | Precision | Lockstep, µs | PyTorch, µs | Mode | Ratio | Loss, first to last |")
    print("|---|---|---|---|---|---|---|")
    for result in results:
        cells = [result[it] for it in ("precision", "step_us", "peer_step_us", "peer_mode")]
        cells += [f"{speed_up(result):.2f}", f"{result['first_loss']:.3f} to {result['loss']:.3f}"]
        print(f"| `{case_of(result)}` |", " | ".join(map(str, cells)), "|")
    mean = statistics.geometric_mean(map(speed_up, results))
    print(f"\nThe ratios' geometric mean is {mean:.2f}.\n")
    print(
        "| Case | First step, s | Lockstep, MiB of GPU memory | PyTorch, MiB |\n|---|---|---|---|"
    )
    for result in results:
        cells = [result[it] for it in ("first_step_s", "peak_mib", "peer_peak_mib")]
        print(f"| `{case_of(result)}` |", " | ".join(map(str, cells)), "|")


def chart_of(results: list[dict[str, Any]]) -> str:
    return bar_chart(
        f"Microseconds a training step on {results[0]['device']}; shorter is faster",
        ("Lockstep", "PyTorch"),
        [(case_of(result), result["step_us"], result["peer_step_us"]) for result in results],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=DEFAULT_CASES, metavar="WORKLOAD:BATCH")
    parser.add_argument("--peer", default=Path(__file__).with_name("peer.py"))
    parser.add_argument("--torch-python", default=sys.executable, help="runs the peer")
    parser.add_argument("--modes", metavar="MODE,...", help="in place of the peer's default")
    parser.add_argument("--dim", type=int, help="another width for the embeddings")
    parser.add_argument("--load", type=Path, help="measure nothing, and show what --save wrote")
    parser.add_argument("--save", type=Path, help="write the results here, as JSON")
    parser.add_argument("--chart", type=Path, help="write a bar chart here, as SVG")
    parser.add_argument("--lockstep", default=Path(__file__).parent.parent / "build/lockstep")
    parser.add_argument("--device", default="cuda", choices=["cpu", "cuda"])
    args = parser.parse_args()

    if args.load:
        results = json.loads(args.load.read_text(encoding="utf-8"))
    else:
        gpu = Gpu() if args.device == "cuda" else None
        results = [compare(args, case, gpu) for case in args.cases]
    print_table(results)
    if args.save:
        args.save.write_text(json.dumps(results, indent=2) + "\n", encoding="utf-8")
    if args.chart:
        args.chart.write_text(chart_of(results), encoding="utf-8")


if __name__ == "__main__":
    main()
