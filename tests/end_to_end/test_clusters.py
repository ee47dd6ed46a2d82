"""Many ranks, and hosts with awkward networks."""

import json
import subprocess
import sys

import numpy as np
import pytest
from networks import ip, join, new_host, sent_bytes, srun
from processes import Started, model_of, report_of, require_mount_namespace, wait_for
from safetensors.numpy import load_file

# Ranks that cannot see each other's processes use their sockets, and not shared memory.
APART = ["unshare", "--pid", "--fork", "--mount-proc"]

FORWARDER = """
import asyncio, sys

async def pour(reader, writer):
    while data := await reader.read(65536):
        writer.write(data)
        await writer.drain()
    writer.close()

async def forward(reader, writer):
    there = await asyncio.open_connection(sys.argv[2], 7400)
    await asyncio.gather(pour(reader, there[1]), pour(there[0], writer))

async def main():
    server = await asyncio.start_server(forward, sys.argv[1], 7500)
    print("listening", flush=True)
    await server.serve_forever()

asyncio.run(main())
"""


@pytest.mark.parametrize("ranks", [2, 4, 8])
def test_the_stand_in_sends_what_real_sockets_carry(host, lockstep, ranks):
    require_mount_namespace(APART)
    rows, small = 512, ["--set", "model.deepfm.hidden=64", "--set", "strategy.cpu_threads=1"]

    def carried(steps):
        folder = host.folder / f"steps-{steps}"
        lockstep("synth", "deepfm", "--rows", steps * rows * ranks, "--to", folder)
        run = ["run", folder / "job.pbtxt", "--output", folder / "out", "--device", "cpu", *small]
        run += [
            "--set",
            f"data.batch_size={rows * ranks}",
            "--eval",
            host.folder / "steps-4/eval.txt",
        ]
        with new_host("alone") as prefix:
            tasks = [
                host.start(*run, prefix=prefix + APART, **srun(rank, ranks=ranks))
                for rank in range(ranks)
            ]
            for task in tasks:
                task.wait()
            steps = json.loads((folder / "out/report.json").read_text())["steps"]
            return steps, sent_bytes(prefix, "lo")

    # The difference leaves out the start, the evaluation and the model's saving.
    (few, less), (many, more) = carried(4), carried(36)
    case = f"{host.folder}/steps-4/job.pbtxt:{rows}"
    bench = lockstep("bench", case, "--ranks", ranks, "--rounds", 1, "--device", "cpu", *small)
    line = json.loads(bench.stdout)
    assert (line["ranks"], line["batch"], line["modelled"]) == (ranks, rows, True)
    assert line["sent_bytes"] == pytest.approx((more - less) / (many - few) / ranks, rel=0.1)


def test_less_memory_at_a_restart_changes_no_byte(lockstep, device, tmp_path):
    lockstep("synth", "deepfm", "--rows", 2000, "--to", tmp_path)
    small = ["--set", "model.deepfm.hidden=16", "--set", "data.batch_size=256"]
    # The table is then too large for any device to replicate.
    small += ["--set", "model.deepfm.embedding_dim=16"]

    def train(output, epochs, *more):
        arguments = [*small, "--set", f"epochs={epochs}", *more]
        lockstep.train(tmp_path / "job.pbtxt", output, *arguments, ranks=2, device=device)
        return (output / "logs/rank-0.log").read_text()

    assert "is sharded by key" in train(tmp_path / "whole", 2)
    train(tmp_path / "parts", 1)
    less = ["--set", f"strategy.table_device_bytes={20 << 20}"]
    assert "is in host memory" in train(tmp_path / "parts", 2, *less)
    assert model_of(tmp_path / "parts") == model_of(tmp_path / "whole")


@pytest.mark.parametrize("suffix", ["csv", "csv.gz", "parquet"])
def test_ranks_that_share_the_look_at_many_files_read_what_one_rank_does(
    lockstep, tmp_path, suffix
):
    if suffix == "parquet" and "parquet: available" not in lockstep("--version").stdout:
        pytest.skip("needs the Parquet module")
    pandas = pytest.importorskip("pandas")
    for part in range(300):
        rows = range(part, part + 3 + part % 5)
        frame = pandas.DataFrame({"y": [row % 2 for row in rows], "a": [row % 7 for row in rows]})
        path = tmp_path / f"part-{part}.{suffix}"
        if suffix == "parquet":
            frame.to_parquet(path, row_group_size=2)
        else:
            frame.to_csv(path, index=False)
    (tmp_path / "job.txt").write_text(
        """data { train: "part-*" label { name: "y" } sparse { name: "a" rows: 9 }
                  batch_size: 96 lanes: 3 shuffle_on_disk: false }
           model { deepfm { hidden: 4 } } optimizer { sgd { learning_rate: 0.5 } }"""
    )
    for ranks in (1, 3):
        lockstep.train(tmp_path / "job.txt", tmp_path / str(ranks), ranks=ranks)
    assert report_of(tmp_path / "3")["rows"]["trained"] == 1500
    one, three = (load_file(tmp_path / ranks / "model.safetensors") for ranks in "13")
    for name, tensor in one.items():
        assert np.linalg.norm(three[name] - tensor) <= 1e-4 * np.linalg.norm(tensor)


@pytest.mark.parametrize("place", ["between", "tunnel"])
def test_a_coordinator_behind_a_forwarder(host, lockstep, two_hosts, place):
    first, second = two_hosts
    with new_host("between") as between:
        join([first, between], "inner", "10.2.0")
        subprocess.run([*first, "sh", "-c", "echo 1 >/proc/sys/net/ipv4/ip_forward"], check=True)
        ip(second, "route add 10.2.0.0/24 via 10.1.0.1")
        ip(between, "route add 10.1.0.0/24 via 10.2.0.1")
        where, own, target = {
            "between": (between, "10.2.0.2", "10.2.0.1"),
            "tunnel": (second, "127.0.0.1", "10.1.0.1"),
        }[place]
        host.coordinator("--listen", "0.0.0.0:7400", prefix=first)
        command = [*where, sys.executable, "-c", FORWARDER, own, target]
        host.started.append(forwarder := Started(command, host.folder / "forwarder.log", None))
        try:
            wait_for(lambda: "listening" in forwarder.text())
            host.worker(prefix=first)
            remote = [
                "--coordinator",
                f"{own}:7500",
                "--token-file",
                host.state / "coordinator.json",
            ]
            host.start("worker", *remote, "--device", "cpu", prefix=second)
            job = [host.job, "--connect", host.state, "--output", host.output]
            host.start("submit", *job, "--ranks", 2, "--wait", prefix=first).wait()
        finally:
            forwarder.process.kill()
    lockstep.train(host.job, host.folder / "local", ranks=2)
    assert model_of(host.output) == model_of(host.folder / "local")


def test_hosts_with_two_shared_links_use_the_first(host, two_hosts):
    require_mount_namespace(APART)
    join(two_hosts, "spare", "10.2.0")
    run = ["run", host.job, "--output", host.output, "--device", "cpu", "--set", "epochs=20"]
    run += ["--set", "strategy.hierarchical_allreduce=true"]
    tasks = [
        host.start(*run, prefix=two_hosts[rank // 2] + APART, **srun(rank, hosts=2, ranks=4))
        for rank in range(4)
    ]
    for task in tasks:
        task.wait()
    assert "has no effect" not in (host.output / "logs/rank-0.log").read_text()
    # Only attempts to connect go over the other.
    assert sent_bytes(two_hosts[0], "spare") < sent_bytes(two_hosts[0], "shared") / 20


def test_check_cluster_tests_each_collective_and_link(host, two_hosts):
    # As an earlier launch may leave it.
    (host.folder / ".lockstep-check").mkdir()
    (host.folder / ".lockstep-check/asks-1").write_text("stale")
    check = ["check-cluster", host.folder, "--device", "cpu"]
    tasks = [
        host.start(*check, prefix=two_hosts[rank // 2], **srun(rank, hosts=2, ranks=3))
        for rank in range(3)
    ]
    text, *others = (task.wait() for task in tasks)
    assert others == ["", ""]
    for name in ("allreduce", "allgather", "reducescatter", "alltoall", "broadcast", "\nreduce"):
        assert text.count(f"{name} u32") == 2
    assert "0 (first) and 1 (first)" in text and "1 (first) and 2 (second)" in text
    assert "Every collective gave the right values" in text
    assert not (host.folder / ".lockstep-check").exists()


def test_check_cluster_needs_a_launcher_and_a_folder(host, lockstep):
    assert "mpirun or srun" in lockstep("check-cluster", host.folder, status=2).stderr
    assert "is not a folder" in host.start("check-cluster", host.folder / "no", **srun(0)).wait(2)
