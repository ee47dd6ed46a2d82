"""Saving, stopping and resuming."""

import os
import shutil
import signal

import numpy as np
import pytest
from processes import EPOCHS, ROWS, SLOW, model_of, report_of, require_mount_namespace, state_of
from safetensors.numpy import load_file
from small_jobs import click_job, click_rows, with_settings, write_rows

EVERY_TEN = ["--set", "checkpoint.every_steps=10", "--set", "checkpoint.keep=9"]


def checkpoints(output):
    return sorted((output / "checkpoints").glob("step-*"))


def rewind(output, kept):
    """Leaves a finished run's folder as a crash after its first checkpoints would."""
    for checkpoint in checkpoints(output)[kept:]:
        shutil.rmtree(checkpoint)
    (output / "model.safetensors").unlink()
    (output / "report.json").unlink()


def test_c1_a_checkpoint_that_was_being_saved_is_saved_again(host):
    host.run(*EVERY_TEN).wait()
    expected, saved = model_of(host.output), checkpoints(host.output)
    assert [path.name for path in saved[:2]] == ["step-000000000010", "step-000000000020"]
    draft = host.output / ".generation-0"
    draft.mkdir()
    saved[1].rename(draft / saved[1].name)
    (draft / saved[1].name / "manifest.pb").unlink()
    rewind(host.output, 1)
    assert "at step 10" in host.run(*EVERY_TEN).wait()
    assert checkpoints(host.output) == saved
    assert model_of(host.output) == expected
    assert not draft.exists()


@pytest.mark.parametrize(
    ("name", "damage"),
    [("*.piece", "cut"), ("*.piece", "flip"), ("manifest.pb", "flip")],
)
def test_c2_a_damaged_checkpoint_gives_way_to_the_one_before(host, name, damage):
    host.run(*EVERY_TEN, ranks=1).wait()
    expected = model_of(host.output)
    rewind(host.output, 2)
    (path,) = checkpoints(host.output)[-1].glob(name)
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(path.read_bytes()[:-1] if damage == "cut" else data)
    text = host.run(*EVERY_TEN, ranks=1).wait()
    assert "step-000000000020 is damaged" in text and "at step 10" in text
    assert "steps 11 to 20 are trained again" in text
    assert model_of(host.output) == expected


def slow_to_save(folder, optimizer):
    """A short job, whose state of 200 MB takes longer to write than a rank takes to fail."""
    job = click_job(folder, click_rows(256, seed=1), "dnn", optimizer, epochs=1)
    large = with_settings("data.sparse[0].rows=1000000", "model.dnn.embedding_dim=16")
    return [job, "--output", folder / "out", "--device", "cpu", *large]


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_job_that_fails_first_finishes_the_checkpoint_that_it_is_writing(
    lockstep, tmp_path, ranks
):
    job = slow_to_save(tmp_path, "sgd { learning_rate: 1e30 }")
    run = lockstep("run", *job, "--ranks", ranks, "--set", "checkpoint.every_steps=1", status=3)
    assert "after 1 steps: training diverged" in run.stderr
    assert [path.name for path in checkpoints(tmp_path / "out")] == ["step-000000000001"]


def test_a_bad_held_out_row_on_another_rank_does_not_lose_the_training(lockstep, tmp_path):
    job = slow_to_save(tmp_path, "sgd {}")
    good = write_rows(tmp_path / "good.csv.gz", click_rows(100, seed=2))
    bad = write_rows(tmp_path / "bad.csv.gz", [*click_rows(9, seed=3), ["maybe", 0, 0, 1, 2, 3]])
    run = lockstep("run", *job, "--ranks", 2, "--eval", good, "--eval", bad, status=2)
    assert "rank 1" in run.stderr and "bad.csv.gz:10" in run.stderr
    assert [path.name[-4:] for path in checkpoints(tmp_path / "out")] == ["-end"]


def test_c3_a_full_disk_ends_the_run_and_spares_earlier_checkpoints(host):
    require_mount_namespace()
    big = [*EVERY_TEN, "--set", "data.sparse.rows=4000"]
    host.output.mkdir()
    # Room for one checkpoint of 0.9 MB, which is too small to share pieces.
    script = 'mount -t tmpfs -o size=1400k none "$0"; "$@"; s=$?; cp -a "$0" "$0.copy"; exit $s'
    text = host.run(*big, prefix=["unshare", "-rm", "sh", "-c", script, host.output]).wait(3)
    assert "No space left" in text and str(host.output) in text and "restarting" not in text
    host.output = host.folder / "out.copy"
    assert "at step 10" in host.run(*big).wait()


def test_a_full_disk_only_turns_the_row_cache_off(host, unbroken):
    require_mount_namespace()
    cache = host.folder / "cache"
    cache.mkdir()
    script = 'mount -t tmpfs -o size=4k none "$0" && "$@" && find "$0" -type f >"$0.list"'
    host.open_gate()
    prefix = ["unshare", "-rm", "sh", "-c", script, cache]
    text = host.run(*SLOW, "--set", f"data.cache={cache}", prefix=prefix).wait()
    assert "no more rows will be cached" in text and "No space left" in text
    unbroken.check(host.output)
    drafts = [name for name in (host.folder / "cache.list").read_text().split() if "." in name[-9:]]
    assert not drafts


@pytest.mark.parametrize("how", ["SIGTERM", "SIGINT", "stop"])
def test_a_stopped_run_resumes_to_the_unbroken_model(host, unbroken, lockstep, how):
    run = host.run(*SLOW)
    host.training(step=3)
    if how == "stop":
        assert "resumes at step" in lockstep("stop", "--connect", host.output).stdout
    else:
        os.kill(run.pid, getattr(signal, how))
    run.wait(4)
    stopped = report_of(host.output)
    assert stopped["state"] == "STOPPED" and stopped["checkpoint_step"] == stopped["steps"] >= 3
    assert not host.processes()
    host.open_gate()
    assert f"at step {stopped['steps']}" in host.run(*SLOW).wait()
    unbroken.check(host.output)


def test_a_run_that_is_evaluating_stops_too(host):
    header, rows = (host.folder / "part-0.csv").read_text().split("\n", 1)
    (host.folder / "endless.csv").write_text(f"{header}\n#again\n{rows}")
    # That one file has no end until the gate opens.
    repeat = """t=$(cat); echo "$t" | grep -v '#'; case $t in *'#again'*)
        until test -e gate; do yes 1,2,3 | head -n 100000; done;; esac"""
    endless = ["--eval", host.folder / "endless.csv", "--set", f"data.pipe_command={repeat}"]
    endless += ["--set", "data.batch_size=4000"]
    run = host.run(*endless)
    host.status(lambda status: [rank["phase"] for rank in status["ranks"]] == ["evaluating"] * 2)
    os.kill(run.pid, signal.SIGTERM)
    run.wait(4)
    steps = report_of(host.output)["steps"]
    host.open_gate()
    assert f"at step {steps}" in host.run(*endless).wait()
    assert report_of(host.output)["steps"] == steps
    assert report_of(host.output)["rows"]["trained"] == EPOCHS * sum(ROWS)


def test_c4_a_killed_run_resumes_with_each_row_once(host, unbroken, lockstep):
    run = host.run(*SLOW)
    host.training(step=7)
    step = int(lockstep("checkpoint", "--connect", host.output).stdout.split()[-1])
    host.training(step=step + 1)
    os.kill(run.pid, signal.SIGKILL)
    run.wait(-signal.SIGKILL)
    host.open_gate()
    assert f"at step {step}" in host.run(*SLOW).wait()
    unbroken.check(host.output)
    assert report_of(host.output)["rows"]["trained"] == 40 * sum(ROWS)


@pytest.mark.parametrize("ranks", [1, 3])
def test_c5_any_number_of_ranks_resumes(host, ranks):
    fixed = [*EVERY_TEN, "--set", "data.lanes=4"]
    host.run(*fixed).wait()
    expected = state_of(host.lockstep, checkpoints(host.output)[-1])
    rows = report_of(host.output)["rows"]
    rewind(host.output, 1)
    assert "at step 10" in host.run(*fixed, ranks=ranks).wait()
    got = state_of(host.lockstep, checkpoints(host.output)[-1])
    assert got.keys() == expected.keys() > load_file(host.output / "model.safetensors").keys()
    for name, tensor in expected.items():
        assert np.linalg.norm(got[name] - tensor) <= 1e-4 * np.linalg.norm(tensor), name
    assert report_of(host.output)["rows"] == rows


def test_other_lanes_still_train_each_row_once(host):
    host.run(*EVERY_TEN).wait()
    rows = report_of(host.output)["rows"]
    rewind(host.output, 1)
    host.run(*EVERY_TEN, ranks=3).wait()
    assert report_of(host.output)["rows"] == rows


def test_raising_epochs_trains_on(host, lockstep, device):
    expected = lockstep.train(host.job, host.folder / "whole", device=device)
    host.run("--set", "epochs=1", ranks=1, device=device).wait()
    assert "resuming" in host.run(ranks=1, device=device).wait()
    assert model_of(host.output) == model_of(host.folder / "whole")
    assert report_of(host.output)["train"] == expected["train"]


def test_only_the_newest_are_kept(host):
    host.run("--set", "checkpoint.every_steps=2", ranks=1).wait()
    assert len(checkpoints(host.output)) == 2
    host.output = host.folder / "none"
    host.run("--set", "checkpoint.keep=0", ranks=1).wait()
    assert not checkpoints(host.output)


def test_c6_a_warm_start_is_used_or_refused(host, lockstep):
    lockstep.train(host.job, host.folder / "first")
    assert "frist" in host.run("--set", "warm_start=frist").wait(2)
    host.run("--set", "warm_start=first", "--set", "optimizer.adam.learning_rate=0").wait()
    assert model_of(host.output) == model_of(host.folder / "first")
