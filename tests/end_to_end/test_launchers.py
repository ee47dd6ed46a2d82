"""`run` as one rank of a job, on one host and on two."""

import os
import shutil
import signal

import pytest
from networks import ip, srun
from processes import SLOW, model_of, report_of, wait_for

MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", "2"]


def rank_of(host, *arguments, device="cpu", **options):
    place = ["--output", host.output, "--device", device]
    return host.start("run", host.job, *place, *arguments, **options)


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
