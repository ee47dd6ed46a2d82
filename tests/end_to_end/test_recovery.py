"""Whatever dies, the job ends with the unbroken run's model."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from processes import SLOW, report_of, unshared_environment, wait_for

OFTEN = [*SLOW, "--set", "checkpoint.every_steps=5"]


@pytest.mark.parametrize(
    ("process", "number", "diagnosis"),
    [
        ("pid", signal.SIGKILL, "was killed by SIGKILL"),
        ("pid", signal.SIGSTOP, "is frozen"),
        ("worker_pid", signal.SIGKILL, "died or lost its connection"),
    ],
)
def test_r3_a_lost_rank_is_named_and_replaced(host, unbroken, process, number, diagnosis):
    run = host.run(*OFTEN)
    os.kill(host.training(step=6)["ranks"][1][process], number)
    [fault] = host.training(generation=2)["faults"]
    assert fault.startswith("rank 1: ") and diagnosis in fault
    host.open_gate()
    assert fault in run.wait()
    assert report_of(host.output)["restarts"] == 1
    unbroken.check(host.output)
    assert not host.processes()


def test_r3_a_hung_filter_is_named_with_its_rank_and_file(host):
    (host.folder / "part-3.csv").write_text("y,a,b\n1,hang,1\n")
    hang = """data.pipe_command=awk '/hang/ { system("sleep 1000") } 1'"""
    limits = ["--set", "recovery.stall_seconds=3", "--set", "recovery.max_restarts=0"]
    run = host.run("--set", hang, *limits)
    held_up = host.status(lambda status: "part-3" in str(status["straggler"]))["straggler"]
    text = run.wait(3)
    assert "stalled" in text and f"rank {held_up['rank']} has waited" in text
    assert "part-3.csv" in text.split("error:")[1]
    assert not host.processes()


def test_the_coordinators_death_costs_no_step(host, unbroken):
    run = host.run(*SLOW)
    before = host.training()
    endpoint = host.output / "coordinator.json"
    first = json.loads(endpoint.read_text())["pid"]
    os.kill(first, signal.SIGKILL)
    wait_for(lambda: json.loads(endpoint.read_text())["pid"] != first)
    after = host.training()
    assert [rank["pid"] for rank in after["ranks"]] == [rank["pid"] for rank in before["ranks"]]
    host.open_gate()
    run.wait()
    assert report_of(host.output)["restarts"] == 0
    unbroken.check(host.output)


def test_a_short_round_of_chaos(lockstep, device):
    script = Path(__file__).parents[2] / "benchmarks/chaos.py"
    options = ["--lockstep", lockstep.path, "--device", device, "--freeze-share", "0"]
    result = subprocess.run(
        [sys.executable, script, *options, "--faults", "15"],
        capture_output=True,
        text=True,
        env=unshared_environment(),
    )
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout)["faults"] == 15
