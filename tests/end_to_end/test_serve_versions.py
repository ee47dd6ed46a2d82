"""`lockstep serve` follows published versions."""

import concurrent.futures
import json
import resource
import shutil
import threading
from pathlib import Path

import numpy as np
import pytest
from hourly_logs import Logs, clicks, csv_text
from processes import wait_for
from safetensors.numpy import load_file
from servers import Server
from small_jobs import predict

JOB = """
data {
  csv {} label { name: "clicked" } dense { name: ["price", "age"] }
  sparse { name: "ad" rows: 1000 } sparse { name: ["city", "request"] } batch_size: 50
}
model { deepfm { embedding_dim: 4 hidden: 8 } }
optimizer { adagrad { learning_rate: 0.2 } }
growth { max_rows: 450 }
partitions { folder: "logs" poll_seconds: 0.02 guard: false base_every: 9 keep_bases: 99 }
"""
HOURS, ROWS = 13, 60


def hour_of(hour):
    """Keys are evicted, and those of the first hour come back."""
    return clicks(hour % 8, ROWS)


class Versions:
    """A finished job's versions, to be handed to a server one by one."""

    def __init__(self, host, lockstep):
        self.host, self.lockstep = host, lockstep
        logs = Logs(host, JOB)
        for hour in range(HOURS):
            logs.write(hour, hour_of(hour))
        logs.run(HOURS - 1)
        self.folders = dict(enumerate(sorted((host.output / "published").iterdir()), 1))
        hours = [clicks(hour, ROWS) for hour in range(9)]
        self.columns = {name: np.concatenate([it[name] for it in hours]) for name in hours[0]}
        self.rows = host.folder / "rows.csv"
        self.rows.write_text(csv_text(self.columns))
        self.copy = host.folder / "elsewhere/published"

    def add(self, number):
        draft = shutil.copytree(self.folders[number], self.host.folder / "draft")
        self.copy.mkdir(parents=True, exist_ok=True)
        return draft.rename(self.copy / self.folders[number].name)

    def expected(self, number):
        merged = self.host.folder / "merged"
        self.lockstep("merge", self.host.output, "--at", number, "--to", merged)
        return predict(self.lockstep, merged, self.rows)

    def check(self, server, number):
        wait_for(lambda: server.version() == number)
        version, scores = server.score(self.columns)
        assert version == number
        np.testing.assert_allclose(scores[:, 0], self.expected(number), rtol=0, atol=1e-6)


@pytest.fixture
def versions(host, lockstep):
    return Versions(host, lockstep)


@pytest.mark.parametrize("tables", ["REPLICATED", "HOST"])
def test_each_delta_gives_the_scores_of_its_version(host, versions, device, tables):
    deltas = [load_file(it) for it in host.output.glob("published/*/delta.safetensors")]
    assert any(len(it["embedding/request/removed"]) for it in deltas)
    assert all("embedding/ad/rows" in it for it in deltas)
    server = Server(host, versions.copy, "--set", f"strategy.tables={tables}", device=device)
    assert server.ask("GET", "/v2/health/ready")[0] == 503
    assert server.ask("GET", "/v2/health/live")[0] == 200
    for number in versions.folders:
        versions.add(number)
        versions.check(server, number)
    assert "skipped" not in server.log()


def test_grpc_health_waits_for_a_model(host, versions):
    server = Server(host, versions.copy)
    assert not server.is_serving()
    versions.add(1)
    wait_for(server.is_serving)


def test_a_base_that_finds_too_little_memory_is_tried_again(host, lockstep, versions):
    if lockstep.is_sanitized:
        pytest.skip("AddressSanitizer does not survive a failed allocation")
    versions.add(1)
    server = Server(host, versions.copy)
    versions.check(server, 1)
    pid, unlimited = server.started.pid, resource.RLIM_INFINITY
    pages = int(Path(f"/proc/{pid}/statm").read_text().split()[0])
    resource.prlimit(pid, resource.RLIMIT_AS, (pages * resource.getpagesize(), unlimited))
    versions.add(10)
    wait_for(lambda: "version 10 is skipped" in server.log() or server.started.process.poll())
    resource.prlimit(pid, resource.RLIMIT_AS, (unlimited, unlimited))
    versions.check(server, 10)


def test_under_load_each_answer_is_of_the_version_that_it_names(host, versions, device):
    versions.add(1)
    server = Server(host, versions.copy, device=device)
    ended, seen = threading.Event(), {}

    def ask():
        while not ended.is_set():
            version, scores = server.score(versions.columns)
            np.testing.assert_array_equal(scores, seen.setdefault(version, scores))

    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        askers = [pool.submit(ask) for _ in range(3)]
        try:
            for number in range(2, HOURS + 1):
                versions.add(number)
                wait_for(lambda number=number: number in seen or askers[0].done())
            assert server.ask("PUT", "/v2/models/model/versions/5/pin")[0] == 200
            versions.check(server, 5)
            assert server.metrics()["pinned"] == 1
            assert server.ask("PUT", "/v2/models/model/versions/99/pin")[0] == 400
            assert server.ask("DELETE", "/v2/models/model/pin")[0] == 200
            versions.check(server, HOURS)
        finally:
            ended.set()
        for asker in askers:
            asker.result()
    for number, scores in seen.items():
        np.testing.assert_allclose(scores[:, 0], versions.expected(number), rtol=0, atol=1e-6)


def flip_last_byte(path):
    whole = path.read_bytes()
    path.write_bytes(whole[:-1] + bytes([whole[-1] ^ 1]))


def as_release_0_1_0_wrote_it(folder):
    version = json.loads((folder / "version.json").read_text())
    del version["delta_checksum"], version["parent_checksum"]
    (folder / "version.json").write_text(json.dumps(version))


@pytest.mark.parametrize("damage", ["flipped", "flipped_old", "cut", "no_json", "newer_format"])
def test_a_damaged_delta_is_skipped_until_it_is_mended(host, versions, damage):
    versions.add(1)
    server = Server(host, versions.copy)
    folder, sound = versions.folders[2], host.folder / "sound"
    if damage == "flipped_old":
        as_release_0_1_0_wrote_it(folder)
    shutil.copytree(folder, sound)
    delta, described = folder / "delta.safetensors", folder / "version.json"
    if damage.startswith("flipped"):
        flip_last_byte(delta)
    elif damage == "cut":
        delta.write_bytes(delta.read_bytes()[:-100])
    elif damage == "no_json":
        described.unlink()
    else:
        described.write_text(json.dumps(json.loads(described.read_text()) | {"format_version": 9}))
    copy = versions.add(2)
    versions.add(3)
    shutil.copytree(sound, folder, dirs_exist_ok=True)
    wait_for(lambda: "version 2 is skipped" in server.log())
    versions.check(server, 1)
    assert server.metrics()["skipped_versions_total"] == 1
    shutil.copytree(sound, copy, dirs_exist_ok=True)
    versions.check(server, 3)


def test_a_server_starts_from_the_newest_sound_version_and_goes_on_at_the_next_base(host, versions):
    for number in range(1, 10):
        versions.add(number)
    flip_last_byte(versions.copy / "000004-delta/delta.safetensors")
    server = Server(host, versions.copy)
    versions.check(server, 3)
    versions.add(10)
    versions.check(server, 10)
    versions.add(11)
    flip_last_byte(versions.copy / "000010-base/model.safetensors")
    versions.check(Server(host, versions.copy), 3)
    pinned = Server(host, host.output, "--at", 7)
    versions.check(pinned, 7)


def test_another_run_s_versions_are_never_mixed_in(host, lockstep, versions):
    for number in range(1, 6):
        versions.add(number)
    server = Server(host, versions.copy)
    versions.check(server, 5)
    first = server.score(versions.columns)[1]
    host.output = host.folder / "afresh"
    host.run("--set", "seed=7", "--set", "partitions.last=2024-03-01/06", ranks=1).wait()
    versions.folders = dict(enumerate(sorted((host.output / "published").iterdir()), 1))
    versions.add(6)
    wait_for(lambda: "is of another run than version 5" in server.log())
    np.testing.assert_array_equal(server.score(versions.columns)[1], first)

    shutil.rmtree(versions.copy)
    base = versions.add(1)
    versions.check(server, 1)
    shutil.rmtree(base)
    versions.add(2)
    versions.check(server, 2)


def test_a_base_whose_job_has_changed_is_skipped(host, versions):
    job = versions.add(1) / "job.pbtxt"
    job.write_text(job.read_text().replace('name: "age"', 'name: "age" transform: LOG1P'))
    server = Server(host, versions.copy)
    wait_for(lambda: "job.pbtxt fails its checksum" in server.log())
    assert server.version() is None


def test_a_base_may_bring_other_inputs(host, lockstep):
    logs = Logs(host)
    rows = logs.write(0)
    logs.run(0)
    server = Server(host, host.output)
    logs.write(1)
    host.job.write_text(host.job.read_text().replace('["price", "age"]', '["price", "stars"]'))
    logs.run(1, "warm_start_partial=true")
    wait_for(lambda: server.version() == 2)
    columns = {name: values for name, values in clicks(0).items() if name != "age"}
    expected = predict(lockstep, host.output, rows)
    np.testing.assert_allclose(server.score(columns)[1][:, 0], expected, rtol=0, atol=1e-6)
