#!/usr/bin/env python3
"""Times start-up, a checkpoint's pause, recovery from a kill, and the naming of a frozen rank.

Times are as `lockstep status` sees them, so each includes its delay of up to about 0.2 s.
"""

import argparse
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

Status = dict[str, Any]


class Watcher:
    def __init__(self, lockstep: Path, output: Path, run: subprocess.Popen[Any]) -> None:
        self.connect = ["--connect", str(output)]
        self.lockstep = lockstep
        self.run = run

    def until(self, condition: Callable[[Status], object]) -> Status:
        deadline = time.monotonic() + 300
        while self.run.poll() is None and time.monotonic() < deadline:
            command = [str(self.lockstep), "status", "--json", *self.connect]
            answer = subprocess.run(command, capture_output=True, check=False)
            if answer.returncode == 0 and condition(status := json.loads(answer.stdout)):
                return dict(status)
            time.sleep(0.02)
        sys.exit("the run ended or hung")

    def until_training(self, generation: int) -> Status:
        return self.until(
            lambda status: (
                status["generation"] == generation
                and status["state"] == "RUNNING"
                and all(rank["phase"] == "training" for rank in status["ranks"])
            )
        )

    def checkpoint_pause(self) -> float:
        command = [str(self.lockstep), "checkpoint", *self.connect]
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
        return float(self.until(lambda _: True)["ranks"][0]["checkpoint_pause_seconds"])


def measure(watcher: Watcher, rounds: int) -> dict[str, float]:
    start = time.monotonic()
    status = watcher.until_training(1)
    start_up = time.monotonic() - start
    pauses, recoveries = [], []
    for generation in range(2, rounds + 2):
        pauses.append(watcher.checkpoint_pause())
        start = time.monotonic()
        os.kill(status["ranks"][-1]["pid"], signal.SIGKILL)
        status = watcher.until_training(generation)
        recoveries.append(time.monotonic() - start)
    start = time.monotonic()
    os.kill(status["ranks"][-1]["pid"], signal.SIGSTOP)
    watcher.until(lambda status: any("frozen" in fault for fault in status["faults"]))
    return {
        "start_up_s": start_up,
        "checkpoint_pause_s": statistics.median(pauses),
        "kill_to_training_s": statistics.median(recoveries),
        "slowest_kill_to_training_s": max(recoveries),
        "freeze_to_diagnosis_s": time.monotonic() - start,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", help="a job file, such as `lockstep synth` writes")
    parser.add_argument("--lockstep", default=Path(__file__).parents[1] / "build/lockstep")
    parser.add_argument("--ranks", default="2")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="lockstep-recovery-") as folder:
        command = [options.lockstep, "run", options.job, "--output", folder]
        command += ["--ranks", options.ranks, "--device", options.device, "--set", "epochs=1000000"]
        with subprocess.Popen(command) as run:
            try:
                times = measure(Watcher(options.lockstep, Path(folder), run), options.rounds)
            finally:
                run.terminate()
    print(json.dumps({name: round(seconds, 4) for name, seconds in times.items()}))


if __name__ == "__main__":
    main()
