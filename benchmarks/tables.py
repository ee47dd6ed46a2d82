#!/usr/bin/env python3
"""Measures what managed tables cost. It needs NumPy.

steps  the dlrm:8192 step with fixed, growing and host tables
keys   trains, saves and loads --keys distinct keys, and compares the memory with the plan.
       It writes 220 bytes a key to $TMPDIR
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from commands import MIB, memory_meter, polls, started

SLOTS, WIDTH, BATCH = 25, 16, 8192
TIMEOUT_S = 1800


def step_costs(lockstep: str, device: str, case: str) -> None:
    print("| Tables | Step, µs | Against fixed | First round, µs |\n|---|---|---|---|")
    fixed = 0.0
    on_host = ["--set", "strategy.tables=HOST", "--set"]
    for name, options in [
        ("Fixed", []),
        ("Growing", ["--growing"]),
        ("HOST, a tenth cached", [*on_host, "strategy.table_cache_fraction=0.1"]),
        ("HOST, 3% cached", [*on_host, "strategy.table_cache_fraction=0.03"]),
    ]:
        command = [lockstep, "bench", case, "--device", device, *options]
        result = json.loads(subprocess.check_output(command, timeout=TIMEOUT_S))
        fixed = fixed or result["step_us"]
        ratio = result["step_us"] / fixed
        print(f"| {name} | {result['step_us']} | {ratio:.2f} | {result['first_round_us']} |")


def write_numbered_rows(path: Path, all_numbers: np.ndarray) -> None:
    """Tab-separated rows of a label and, in each slot, the number in eight hexadecimal digits."""
    digits = np.frombuffer(b"0123456789abcdef", np.uint8)
    with path.open("wb") as file:
        for first in range(0, len(all_numbers), 1 << 16):
            numbers = all_numbers[first : first + (1 << 16)].astype(np.uint32)
            cell = np.full((len(numbers), 9), ord("\t"), np.uint8)
            cell[:, 1:] = digits[numbers[:, None] >> np.arange(0, 32, 4) & 15]
            ends = np.full((len(numbers), 1), ord("\n"), np.uint8)
            file.write(np.hstack([digits[numbers[:, None] % 2], *[cell] * SLOTS, ends]).tobytes())


def write_job(folder: Path, keys: int, optimizer: str) -> Path:
    names = [f"s{slot}" for slot in range(SLOTS)]
    write_numbered_rows(folder / "rows.tsv", np.arange(keys // SLOTS))
    write_numbered_rows(folder / "few.tsv", np.arange(1000))
    (folder / "job.pbtxt").write_text(f"""
        data {{
          train: "rows.tsv" csv {{ columns: {["y", *names]} delimiter: "\\t" }}
          label {{ name: "y" }} sparse {{ name: {names} }} batch_size: {BATCH}
        }}
        model {{ dnn {{ embedding_dim: {WIDTH} }} }}
        table_optimizer {{ {optimizer} {{}} }}
        strategy {{ expected_rows: {keys} }}
        checkpoint {{ every_seconds: 0 snapshot_seconds: 0 }}
    """)
    return folder / "job.pbtxt"


def key_costs(lockstep: str, device: str, keys: int, optimizer: str) -> None:
    used_by = memory_meter(device)

    def watch(command: list[str]) -> tuple[float, int]:
        """The command's seconds, and the most memory that it held on the device."""
        start = time.monotonic()
        with started(command) as process:
            peak = max(used_by(process) for _ in polls(process, TIMEOUT_S))
        seconds = time.monotonic() - start
        print(f"{command[1]}: {seconds:.1f} s, {peak // MIB} MiB", file=sys.stderr, flush=True)
        return seconds, peak

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        job, few = str(write_job(folder, keys, optimizer)), str(folder / "few.tsv")
        on = ["--device", device]
        run = [lockstep, "run", job, *on, "--ranks", "1", "--output"]
        _, small = watch([*run, f"{name}/small", "--train", few])
        train_s, peak = watch([*run, f"{name}/out"])
        report = json.loads((folder / "out/report.json").read_text())
        load_s, _ = watch([lockstep, "eval", f"{name}/out", few, *on])

        def planned(rows: int) -> int:
            setting = f"strategy.expected_rows={rows}"
            command = [lockstep, "plan", job, *on, "--memory", "--set", setting]
            return int(json.loads(subprocess.check_output(command, timeout=60))["state_bytes"])

        # The small run holds all but the table's growth, which the plan of its size predicts.
        used = peak - small + planned(1000 * SLOTS)
        own = keys * 4 * {"adagrad": 2 * WIDTH, "rowwise_adagrad": WIDTH + 1}[optimizer]
        result = {
            "keys": keys,
            "optimizer": optimizer,
            "run_s": round(train_s, 1),
            "keys_per_s": round(report["samples_per_s"] * SLOTS),
            "load_s": round(load_s, 1),
            "peak_mib": peak // MIB,
            "table_mib": used // MIB,
            "over_own_bytes": round(used / own, 3),
            "planned_mib": planned(keys) // MIB,
        }
        print(json.dumps(result), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("part", choices=["steps", "keys"])
    parser.add_argument("--lockstep", default=str(Path(__file__).parent.parent / "build/lockstep"))
    parser.add_argument("--device", default="cuda", choices=["cpu", "cuda"])
    parser.add_argument("--case", default="dlrm:8192")
    parser.add_argument("--keys", type=int, nargs="+", default=[100_000_000])
    parser.add_argument("--optimizer", default="adagrad", choices=["adagrad", "rowwise_adagrad"])
    args = parser.parse_args()
    if args.part == "steps":
        step_costs(args.lockstep, args.device, args.case)
        return
    for keys in args.keys:
        key_costs(args.lockstep, args.device, keys, args.optimizer)


if __name__ == "__main__":
    main()
