"""`run` as one rank of a job, on one host and on two."""

import os
import shutil
import signal
import subprocess

import pytest
from processes import SLOW, model_of, report_of, wait_for

MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", "2"]


def rank_of(host, *arguments, device="cpu", **options):
    place = ["--output", host.output, "--device", device]
    return host.start("run", host.job, *place, *arguments, **options)


def srun(rank, hosts=1):
    numbers = {"JOB_ID": 1, "STEP_ID": 0, "PROCID": rank, "NTASKS": 2, "LOCALID": rank + 3}
    numbers["STEP_NUM_NODES"] = hosts
    return {f"SLURM_{name}": str(number) for name, number in numbers.items()}


@pytest.mark.skipif(not shutil.which("mpirun"), reason="needs Open MPI")
def test_mpirun_gives_the_model_of_ranks_even_after_a_kill(host, unbroken):
    run = rank_of(host, *SLOW, prefix=MPIRUN)
    os.kill(host.training()["ranks"][1]["pid"], signal.SIGKILL)
    host.training(generation=2)
    host.open_gate()
    assert run.wait().count('"SUCCEEDED"') == 1
    unbroken.check(host.output)
    assert not host.processes()
    assert rank_of(host, *SLOW, prefix=MPIRUN).wait().count("finished") == 1


def test_r8_sruns_tasks_form_one_job_whatever_their_local_ids(host, lockstep, device):
    for task in [rank_of(host, device=device, **srun(rank)) for rank in (1, 0)]:
        task.wait()
    lockstep.train(host.job, host.folder / "plain", ranks=2, device=device)
    assert model_of(host.output) == model_of(host.folder / "plain")


@pytest.mark.parametrize("launched", [True, False])
def test_a_second_launch_neither_joins_nor_stops_the_first(host, unbroken, launched):
    if launched:
        first = [rank_of(host, *SLOW, **srun(rank)) for rank in (0, 1)]
    else:
        first = [host.run(*SLOW)]
    host.training()
    for place in (srun(0), srun(1), srun(2) | {"SLURM_NTASKS": "3"}):
        assert "another run is using" in rank_of(host, *SLOW, **place).wait(2)
    host.open_gate()
    for task in first:
        task.wait()
    unbroken.check(host.output)


def test_a_second_launchs_rank_does_not_take_a_place_that_is_still_free(host):
    leader = rank_of(host, **srun(0))
    assert "another run is using" in rank_of(host, **srun(1) | {"SLURM_STEP_ID": "1"}).wait(2)
    rank_of(host, **srun(1)).wait()
    leader.wait()


def test_r9_wrong_launches_are_named(host):
    assert "OMPI_COMM_WORLD_SIZE" in rank_of(host, OMPI_COMM_WORLD_RANK="1").wait(2)
    assert "srun started 2" in rank_of(host, "--ranks", 3, **srun(0)).wait(2)
    alone = rank_of(host, "--set", "recovery.wait_seconds=2", **srun(0))
    assert "of 2 ranks reached the coordinator" in alone.wait(3)


@pytest.fixture
def two_hosts():
    """Command prefixes for two network namespaces, each with a dead-end link and a shared one."""
    tools = all(map(shutil.which, ["ip", "nsenter", "unshare"]))
    if not tools or subprocess.run(["unshare", "-n", "true"], capture_output=True).returncode != 0:
        pytest.skip("needs iproute2, and the right to make network namespaces")
    hold = ["unshare", "-n", "sh", "-c", "echo; exec cat"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(hold, **pipes) as first, subprocess.Popen(hold, **pipes) as second:
        hosts = []
        for holder in (first, second):
            assert holder.stdout.readline()
            hosts.append(["nsenter", "-n", "-t", str(holder.pid)])
        for number, prefix in enumerate(hosts, 1):
            ip(prefix, "link set lo up", "link add dead type veth peer name end")
            ip(prefix, f"addr add 10.9.{number}.1/24 dev dead", "link set dead up")
        ip(hosts[0], f"link add shared type veth peer name shared netns {second.pid}")
        for number, prefix in enumerate(hosts, 1):
            ip(prefix, f"addr add 10.1.0.{number}/24 dev shared", "link set shared up")
        yield hosts


def ip(prefix, *commands):
    for command in commands:
        subprocess.run([*prefix, "ip", *command.split()], check=True)


def test_r7_two_hosts_find_their_shared_link_and_survive_a_partition(host, unbroken, two_hosts):
    often = [*SLOW, "--set", "checkpoint.every_steps=5"]
    tasks = [rank_of(host, *often, prefix=two_hosts[r], **srun(r, hosts=2)) for r in (0, 1)]
    wait_for(lambda: any(host.output.glob("checkpoints/step-*")))
    endpoint = (host.output / "coordinator.json").read_text()
    assert "BEGIN CERTIFICATE" in endpoint and "10.9.1.1" in endpoint
    ip(two_hosts[1], "link set shared down")
    wait_for(lambda: "rank 1: its worker" in tasks[0].text())
    ip(two_hosts[1], "link set shared up")
    host.open_gate()
    for task in tasks:
        task.wait()
    assert report_of(host.output)["restarts"] >= 1
    unbroken.check(host.output)
