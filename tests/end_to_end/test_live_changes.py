"""An hourly job that is changed while it lives."""

import contextlib
import os
import shutil
import signal

import numpy as np
import pytest
from hourly_logs import Logs, clicks, csv_text, ledger_of, name_of
from processes import Host, model_of, report_of, state_of, wait_for
from servers import Server
from small_jobs import predict, tensors_of, with_settings

ROWS = 1000
JOB = """
data {
  label { name: "clicked" }
  dense { name: ["price", "age"] }
  sparse { name: "ad" }
  batch_size: 50
}
model { deepfm { embedding_dim: 2 hidden: 8 } }
optimizer { adam { learning_rate: 0.02 } }
checkpoint { every_steps: 7 }
partitions { folder: "logs" poll_seconds: 0.02 grace_seconds: 0 }
"""
CITY = 'data.sparse.name=["ad", "city"]'
VECTORS = np.random.default_rng(3).normal(size=(25, 2)).round(2)
# What each day adds to the job of the day before, and a word of that in the ledger.
WEEK = [
    ([], None),
    (["optimizer.adam.learning_rate=0.01"], "learning_rate: 0.02 -> 0.01"),
    (["data.batch_size=40", "model.dropout=0.1", "optimizer.clip_norm=5"], "batch_size: 50 -> 40"),
    ([CITY, "warm_start_partial=true"], '"city"'),
    (['pretrained={table: "embedding/city" file: "cities.txt"}'], "cities.txt"),
    (["frozen=embedding/city"], "frozen"),
    (["growth.admit_after=2", "data.negative_sample_rate=0.5"], "admit_after"),
]


def new_logs(host, hours=0):
    logs = Logs(host, JOB)
    lines = (f"town{i} {x} {y}\n" for i, (x, y) in enumerate(VECTORS))
    (host.folder / "cities.txt").write_text("".join(lines))
    for hour in range(hours):
        logs.write(hour)
    return logs


def published(output):
    paths = (output / "published").glob("*/*.safetensors")
    return {path.parent.name: path.read_bytes() for path in sorted(paths)}


def kill_after(host, arguments, words):
    """Kills all of a run's processes once its log has the words."""
    run = host.run(*arguments)
    wait_for(lambda: words in run.text())
    for pid in host.processes():
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    run.process.wait()
    wait_for(lambda: not host.processes())


def test_a_week(host, lockstep, tmp_path):
    (tmp_path / "killed").mkdir()
    killed = Host(lockstep, tmp_path / "killed")
    logs, others = new_logs(host), new_logs(killed)
    settings, models = [], []
    with contextlib.closing(killed):
        for day, (changes, word) in enumerate(WEEK):
            settings += changes
            first, last = 2 * day, 2 * day + 1
            for hour in (first, last):
                logs.write(hour)
            rows = host.folder / "logs" / name_of(first) / "part-0.csv"
            scores_before = predict(lockstep, host.output, rows) if day > 0 else None
            logs.run(last, *settings, ranks=2)
            models.append(tensors_of(host.output))
            assert not word or word in " ".join(logs.entry(first)["changes"])
            assert "changes" not in logs.entry(last)

            # Once with the change loaded but untrained, and once around its first partition's end.
            arguments = with_settings(f"partitions.last={name_of(last)}", *settings)
            kill_after(killed, arguments, "waiting for")
            if day > 0:
                np.testing.assert_array_equal(predict(lockstep, killed.output, rows), scores_before)
            others.write(first)
            kill_after(killed, arguments, "before training")
            others.write(last)
            others.run(last, *settings, ranks=2)
            assert model_of(killed.output) == model_of(host.output)

    assert published(killed.output) == published(host.output)
    ledger = ledger_of(host.output)
    assert [line["state"] for line in ledger.values()] == ["TRAINED"] * 14
    assert [line["rows"]["read"] for line in ledger.values()] == [ROWS] * 14
    assert [line["rows"]["trained"] for line in ledger.values()][:12] == [ROWS] * 12
    steps = np.diff([0, *(line["step"] for line in ledger.values())])
    # Two ranks' shares of a file differ by a few rows, which may take a step more.
    assert set(steps[:4]) <= {20, 21} and set(steps[4:12]) <= {25, 26}
    assert [line["rows"] for line in ledger_of(killed.output).values()] == [
        line["rows"] for line in ledger.values()
    ]

    versions = list(published(host.output))
    assert versions == [f"{n:06}-{'base' if n in (1, 7) else 'delta'}" for n in range(1, 15)]
    for day, model in enumerate(models):
        merged = tmp_path / f"merged-{day}"
        lockstep("merge", host.output / "published", "--at", 2 * day + 2, "--to", merged)
        np.testing.assert_equal(tensors_of(merged), model)
        assert len(predict(lockstep, merged, rows)) == ROWS
    for name in ("embedding/city", "embedding/city/keys"):
        np.testing.assert_array_equal(models[4][name], models[6][name])
    assert not np.array_equal(models[4]["embedding/ad"], models[6]["embedding/ad"])


def request_keys(host):
    (keys,) = (it for name, it in tensors_of(host.output).items() if name.endswith("request/keys"))
    return len(keys)


def test_keys_are_idle_only_from_when_eviction_is_turned_on(host, lockstep):
    logs = Logs(host)
    for hour in range(5):
        path = logs.write(hour)
    logs.run(2)
    server = Server(host, host.output)
    wait_for(lambda: server.version() == 3)
    # An hour is 20 steps, and brings 1,000 keys that never recur.
    evicting = "growth=max_idle_steps: 25 sweep_steps: 5"
    logs.run(3, evicting)
    assert request_keys(host) == 4 * ROWS
    logs.run(4, evicting)
    assert ROWS < request_keys(host) < 2 * ROWS

    # The server's base is of a job that evicted nothing.
    wait_for(lambda: server.version() == 5)
    names = ["price", "age", "ad", "city", "request"]
    for hour in (0, 4):
        rows = {name: clicks(hour)[name].tolist() for name in names}
        expected = predict(lockstep, host.output, path.parents[2] / name_of(hour) / path.name)
        np.testing.assert_allclose(server.score(rows)[1].ravel(), expected.ravel(), rtol=1e-5)


def test_keys_that_waited_get_rows_once_all_are_admitted(host, device):
    logs = Logs(host)
    for hour in (0, 1):
        logs.write(hour, clicks(0))
    for hour, least in enumerate((2, 0)):
        settings = with_settings(f"partitions.last={name_of(hour)}", f"growth.admit_after={least}")
        host.run(*settings, ranks=1, device=device).wait()
        assert request_keys(host) == hour * ROWS


def test_a_new_rate_keeps_the_optimizer_s_state(host, tmp_path):
    """It equals a schedule that changes the rate at that step."""
    logs = new_logs(host, 4)
    logs.run(3, "optimizer.schedule.milestones={steps: 40 factor: 0.5}")
    host.output.rename(tmp_path / "scheduled")
    logs.run(1)
    logs.run(3, "optimizer.adam.learning_rate=0.01")
    assert model_of(host.output) == model_of(tmp_path / "scheduled")


def test_a_new_feature_keeps_the_others_state_and_vectors_load_once(host):
    def newest_checkpoint():
        return state_of(host.lockstep, max((host.output / "checkpoints").iterdir()))

    logs = new_logs(host, 4)
    logs.run(1)
    before = newest_checkpoint()
    # No row has an ad that was trained.
    logs.write(2, clicks(2) | {"ad": ["other"] * ROWS})
    settings = [CITY, *WEEK[3][0], *WEEK[4][0], "partitions.guard=false"]
    logs.run(2, *settings, "frozen=embedding/city")
    after = newest_checkpoint()
    kept = np.isin(after["embedding/ad/keys"], before["embedding/ad/keys"])
    for name in (
        "embedding/ad",
        "optimizer/moment1/embedding/ad",
        "optimizer/moment2/embedding/ad",
    ):
        np.testing.assert_array_equal(after[name][kept], before[name])
    assert sorted(after["embedding/city"][:, 1:].tolist()) == sorted(np.float32(VECTORS).tolist())
    (host.folder / "cities.txt").unlink()
    logs.run(3, *settings)
    assert len(tensors_of(host.output)["embedding/city"]) == 30


def test_other_inputs_need_the_flag_and_a_partition_to_train_on(host, lockstep):
    logs = new_logs(host, 3)
    logs.run(1)
    model, report = model_of(host.output), report_of(host.output)
    assert "with warm_start_partial: true" in logs.run(2, CITY, status=2)
    assert "holds another job" in logs.run(2, "seed=2", "warm_start_partial=true", status=2)
    assert "raise partitions.last" in logs.run(1, CITY, "warm_start_partial=true", status=2)
    assert (model, report) == (model_of(host.output), report_of(host.output))
    logs.run(2)
    assert "changes" not in logs.entry(2)
    assert not (host.output / "earlier-job.pbtxt").exists()


@pytest.mark.parametrize("change", ["data.batch_size=30", "data.negative_sample_rate=0.5", CITY])
def test_a_change_in_the_middle_of_a_partition_loses_no_row(host, change):
    logs = new_logs(host, 2)
    logs.run(1, "checkpoint.keep=9")
    for path in (host.output / "checkpoints").iterdir():
        if int(path.name.split("-")[1]) > 28:
            shutil.rmtree(path)
    if "batch_size" not in change:
        message = logs.run(1, change, "warm_start_partial=true", status=2)
        assert f"partition {name_of(1)} is half trained" in message
        change = "optimizer.clip_value=1"
    logs.run(1, change)
    assert logs.entry(1)["rows"] == {"read": ROWS, "trained": ROWS, "rejected": 0, "dropped": 0}
    assert logs.entry(1)["changes"]


def test_rows_that_are_added_to_a_file_keep_their_folder_s_column(host):
    job = JOB.replace('"ad"', '["ad", "hour"]').replace(
        '"logs"', '"logs" pattern: "%Y%m%d/hour=%H"'
    )
    logs = Logs(host, job)
    folder = host.folder / "logs/20240301/hour=00"
    folder.mkdir(parents=True)
    text = csv_text(clicks(0))
    for part in (text[: text.index("\n", len(text) // 2) + 1], text):
        (folder / "part-0.csv").write_text(part)
        (folder / "_SUCCESS").touch()
        settings = with_settings("partitions.last=20240301/hour=00", "partitions.settle_seconds=0")
        logs.host.run(*settings, ranks=1).wait()
    assert report_of(host.output)["rows"]["trained"] == ROWS
    assert len(tensors_of(host.output)["embedding/hour"]) == 1


def test_check_goes_by_the_output_folder_of_a_job_that_has_begun(host, lockstep):
    logs = new_logs(host, 2)
    logs.run(0)
    start = host.output.rename(host.folder / "start")
    logs.run(1, f"warm_start={start}")
    shutil.rmtree(start)
    check = ["check", host.job, f"--set=warm_start={start}"]
    lockstep(*check, status=2)
    lockstep(*check, "--output", host.output)
