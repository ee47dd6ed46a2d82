"""Checkpoints that hold only what changed, and snapshots in host memory."""

import json
import os
import re
import shutil
import signal

import numpy as np
import pytest
from hourly_logs import Logs, clicks, ledger_of
from processes import SLOW, model_of, report_of, state_of, wait_for
from safetensors.numpy import load_file
from small_jobs import with_settings
from test_checkpoints import checkpoints, rewind

WIDTH = 64
# A row, and Adagrad's state.
ROW_BYTES = 2 * WIDTH * 4
JOB = f"""
data {{
  csv {{}} label {{ name: "clicked" }} batch_size: 500 lanes: 6
  sparse {{ name: "ad" rows: 6007 }} sparse {{ name: "request" }}
}}
model {{ dnn {{ embedding_dim: {WIDTH} hidden: 4 }} }}
optimizer {{ adagrad {{ learning_rate: 0.1 }} }}
partitions {{ folder: "logs" poll_seconds: 0.02 guard: false }}
checkpoint {{ keep: 20 }}
"""
FIRST_ROWS, LATER_ROWS = 9000, 60


def logs_of(host, hours):
    logs = Logs(host, JOB)
    for hour in range(hours):
        logs.write(hour, clicks(hour, LATER_ROWS if hour else FIRST_ROWS))
    return logs


def own_pieces(output):
    """For each checkpoint, the pieces that it is the first to have."""
    seen, pieces = set(), []
    for checkpoint in checkpoints(output):
        pieces.append([path for path in checkpoint.glob("*.piece") if path.name not in seen])
        seen.update(path.name for path in pieces[-1])
    return pieces


def bytes_of(paths):
    return sum(path.stat().st_size for path in paths)


@pytest.mark.parametrize(("tables", "ranks"), [("REPLICATED", 2), ("SHARDED", 3), ("HOST", 2)])
def test_an_hour_writes_its_own_rows_even_after_a_restart(host, lockstep, tables, ranks):
    logs = logs_of(host, 3)
    logs.write(3, clicks(3, 0))
    for last in (1, 3):
        logs.run(last, f"strategy.tables={tables}", ranks=ranks)
    first, *later = own_pieces(host.output)
    whole = (FIRST_ROWS + 6007) * ROW_BYTES
    assert whole < bytes_of(first) < 1.05 * whole
    if tables != "REPLICATED":
        assert max(path.stat().st_size for path in first) < 1.1 * whole / ranks
    # An hour has 30 ads, and the layers take 4 KiB.
    assert max(map(bytes_of, later)) < 1.1 * (LATER_ROWS + 30) * ROW_BYTES + 10_000
    assert bytes_of(later[-1]) < 2000
    state = state_of(lockstep, checkpoints(host.output)[-1])
    for name, tensor in load_file(host.output / "model.safetensors").items():
        np.testing.assert_array_equal(state[name], tensor)


def test_a_chain_loads_on_other_ranks_and_placements_through_evictions(host, lockstep):
    logs = logs_of(host, 6)
    growth = f"growth=max_rows: {FIRST_ROWS + 100}"
    for last, tables, ranks in [(2, "SHARDED", 3), (3, "HOST", 2), (5, "REPLICATED", 1)]:
        logs.run(last, growth, f"strategy.tables={tables}", ranks=ranks)
    resized, host.output = host.output, host.folder / "plain"
    logs.run(5, growth)
    got, expected = (state_of(lockstep, checkpoints(out)[-1]) for out in (resized, host.output))
    assert got.keys() == expected.keys()
    assert len(expected["embedding/request/keys"]) < FIRST_ROWS
    for name, tensor in expected.items():
        if tensor.dtype == np.float32:
            assert np.linalg.norm(got[name] - tensor) <= 1e-4 * np.linalg.norm(tensor), name
        else:
            np.testing.assert_array_equal(got[name], tensor)


def test_a_chain_is_begun_again_before_it_outgrows_the_state(host):
    logs = logs_of(host, 1)
    again = clicks(0, FIRST_ROWS)
    for hour in range(1, 8):
        logs.write(hour, {name: column[hour::6] for name, column in again.items()})
    logs.run(7)
    whole, *sizes = (bytes_of(path.glob("*.piece")) for path in checkpoints(host.output))
    assert 1.15 * whole < max(sizes) <= 1.36 * whole
    assert min(sizes) < 1.01 * whole


@pytest.mark.parametrize("damage", ["flip", "missing"])
def test_damage_on_any_rank_repeats_the_steps_since_a_whole_checkpoint(host, damage):
    logs = logs_of(host, 4)
    logs.run(3, "strategy.tables=SHARDED", ranks=2)
    expected = model_of(host.output)
    steps = [line["step"] for line in ledger_of(host.output).values()]
    rewind(host.output, 4)
    (name,) = (path.name for path in own_pieces(host.output)[2] if path.name.startswith("rank1"))
    for path in host.output.glob(f"checkpoints/*/{name}") if damage == "missing" else []:
        path.unlink()
    if damage == "flip":
        # Both checkpoints have this one file.
        with (checkpoints(host.output)[2] / name).open("r+b") as piece:
            piece.seek(piece.seek(0, os.SEEK_END) - 3000)
            piece.write(b"damage")
    text = logs.run(3, "strategy.tables=SHARDED", ranks=2)
    assert f"steps {steps[2] + 1} to {steps[3]} are trained again" in text
    assert f"from the checkpoint at step {steps[1]}" in text
    assert model_of(host.output) == expected
    assert report_of(host.output)["restarts"] == 0


@pytest.mark.parametrize("how", ["copy", "merge"])
def test_one_checkpoint_s_folder_is_enough_to_resume(host, lockstep, how):
    logs = logs_of(host, 4)
    logs.run(3)
    expected, kept = model_of(host.output), checkpoints(host.output)[2]
    archive = host.folder / "archive"
    shutil.copytree(kept, archive) if how == "copy" else lockstep("merge", kept, "--to", archive)
    rewind(host.output, 0)
    archive.rename(kept)
    assert "is damaged" not in logs.run(3)
    assert model_of(host.output) == expected


def test_a_following_job_s_folder_stands_for_its_newest_version(host, lockstep):
    logs = logs_of(host, 3)
    rows = logs.write(3, clicks(1, LATER_ROWS))
    logs.run(1)
    run = host.run(ranks=1)
    wait_for(lambda: len(ledger_of(host.output)) == 4)
    assert not (host.output / "model.safetensors").exists()
    scores = lockstep("predict", host.output, rows).stdout
    metrics = json.loads(lockstep("eval", host.output, rows).stdout)
    lockstep("export", host.output, "--format", "onnx", "--to", host.folder / "during")
    os.kill(run.pid, signal.SIGTERM)
    run.wait(4)

    followed, host.output = host.output, host.folder / "finished"
    logs.run(3)
    assert scores == lockstep("predict", host.output, rows).stdout
    assert metrics == json.loads(lockstep("eval", host.output, rows).stdout)
    lockstep("export", host.output, "--format", "onnx", "--to", host.folder / "after")
    exports = [(host.folder / name / "model.onnx").read_bytes() for name in ("during", "after")]
    assert exports[0] == exports[1]
    expected, host.output = model_of(host.output), host.folder / "warm"
    logs.run(0, f"warm_start={followed}", "optimizer.adagrad.learning_rate=0")
    assert model_of(host.output) == expected


def kill_after_a_snapshot(host, role, generation=1):
    step = host.training(generation=generation, step=5)["step"]
    status = host.training(generation=generation, step=step + 10)
    os.kill(status["ranks"][1][role], signal.SIGKILL)
    host.training(generation=generation + 1)
    return step


def kill_between_snapshots(host):
    """A kill during the copy costs the snapshot, so this tries again if it sees none loaded."""
    for generation in (1, 2, 3):
        step = kill_after_a_snapshot(host, "pid", generation)
        if "from the snapshot" in (host.output / "logs/rank-0.log").read_text():
            break
    return step


OFTEN = with_settings("checkpoint.snapshot_seconds=0.01")


def test_a_killed_trainer_goes_on_from_host_memory(host, unbroken):
    run = host.run(*SLOW, *OFTEN)
    step = kill_between_snapshots(host)
    # Or a job that dies more often than it saves would never reach the disk.
    wait_for(lambda: checkpoints(host.output))
    host.open_gate()
    assert int(re.search(r"from the snapshot in host memory at step (\d+)", run.wait())[1]) >= step
    unbroken.check(host.output)


def test_a_large_snapshot_comes_back_whole(host, lockstep):
    host.job.write_text(host.job.read_text().replace("rows: 100", "rows: 300000"))
    settings = SLOW + with_settings("strategy.tables=SHARDED")
    run = host.run(*settings, *with_settings("checkpoint.snapshot_seconds=0.5"))
    wait_for(lambda: host.training(step=5)["ranks"][1]["snapshot_step"] > 0)
    kill_between_snapshots(host)
    host.open_gate()
    assert "from the snapshot" in run.wait()
    lockstep.train(host.job, host.folder / "whole", *settings, ranks=2)
    assert model_of(host.output) == model_of(host.folder / "whole")


def test_a_lost_worker_takes_its_snapshot_with_it(host, unbroken):
    run = host.run(*SLOW, *OFTEN)
    kill_after_a_snapshot(host, "worker_pid")
    host.open_gate()
    assert "snapshot" not in run.wait()
    unbroken.check(host.output)


@pytest.mark.parametrize("tables", ["REPLICATED", "SHARDED", "HOST"])
def test_a_snapshot_holds_growing_tables_and_the_best_model(host, lockstep, device, tables):
    job = host.job.read_text().replace('["a", "b"] rows: 100', '"a" } sparse { name: "b" rows: 100')
    host.job.write_text(job)
    settings = SLOW + with_settings(
        f"strategy.tables={tables}",
        "growth=admit_after: 2 max_rows: 30",
        "early_stopping=patience: 99",
        # Nearly every step pauses to evict.
        "epochs=12",
    )
    run = host.run(*settings, *OFTEN, device=device)
    kill_between_snapshots(host)
    host.open_gate()
    assert "from the snapshot" in run.wait()
    report = lockstep.train(host.job, host.folder / "whole", *settings, device=device, ranks=2)
    assert model_of(host.output) == model_of(host.folder / "whole")
    assert report_of(host.output)["rows"] == report["rows"]


def test_with_too_little_memory_it_says_so_and_uses_the_disk(host):
    logs = logs_of(host, 2)
    logs.run(1)
    expected, host.output = model_of(host.output), host.folder / "limited"
    settings = with_settings("partitions.last=2024-03-01/01", "checkpoint.every_steps=5")
    # A snapshot counts as a file.
    text = host.run(*settings, ranks=1, prefix=["prlimit", "--fsize=10000000"]).wait()
    assert text.count("too little host memory for a snapshot") == 1
    assert model_of(host.output) == expected


def test_a_commit_does_not_trip_the_ranks_that_have_just_written(host, lockstep):
    settings = with_settings("strategy.tables=SHARDED", "checkpoint.every_steps=2", "epochs=30")
    assert lockstep.train(host.job, host.output, *settings, ranks=4)["restarts"] == 0
