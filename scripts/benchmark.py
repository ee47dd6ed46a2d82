#!/usr/bin/env python3
"""Times Lockstep's step and a PyTorch peer's, one after the other, and prints a Markdown table.

The peer is a script that takes `--device D --modes MODE WORKLOAD:BATCH...`, and prints one JSON
line a case with `workload`, `batch` and `step_us`.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

DEFAULT_CASES = ["deepfm:512", "deepfm:8192", "dlrm:8192", "slotdnn:2048"]
TIMEOUT_S = 900


def measure(command: list[str]) -> dict[str, dict[str, Any]]:
    """Runs the command, echoes its lines to standard error, and returns them by case."""
    output = subprocess.run(
        command, stdout=subprocess.PIPE, text=True, check=True, timeout=TIMEOUT_S
    ).stdout
    sys.stderr.write(output)
    lines = [json.loads(line) for line in output.splitlines()]
    return {f"{line['workload']}:{line['batch']}": line for line in lines}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=DEFAULT_CASES, metavar="WORKLOAD:BATCH")
    parser.add_argument("--peer", required=True, type=Path)
    parser.add_argument("--lockstep", default=Path(__file__).parent.parent / "build/lockstep")
    parser.add_argument("--device", default="cuda", choices=["cpu", "cuda"])
    args = parser.parse_args()

    device = ["--device", args.device]
    mode = "tuned" if args.device == "cuda" else "eager"
    ours = measure([str(args.lockstep), "bench", *device, *args.cases])
    peers = measure([sys.executable, str(args.peer), *device, "--modes", mode, *args.cases])

    print(f"| Case | Precision | Lockstep, µs | PyTorch {mode}, µs | Ratio | Loss, first to last |")
    print("|---|---|---|---|---|---|")
    for case, result in ours.items():
        own, peer = result["step_us"], peers[case]["step_us"]
        losses = f"{result['first_loss']:.3f} to {result['loss']:.3f}"
        cells = [f"`{case}`", result["precision"], own, peer, f"{peer / own:.2f}", losses]
        print("|", " | ".join(map(str, cells)), "|")


if __name__ == "__main__":
    main()
