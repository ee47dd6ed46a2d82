"""A file is its contents: its path and its times may change, and its bytes may not."""

import os
import shutil

import pytest
from processes import SLOW, model_of, report_of, require_mount_namespace
from small_jobs import click_job, click_rows, predict, with_settings, write_rows

LONG_AGO = (1_000_000_000, 1_000_000_000)


def run(lockstep, job, *settings, status=0):
    options = ["--output", job.parent / "out", "--device", "cpu", *with_settings(*settings)]
    return lockstep("run", job, *options, status=status).stderr


def flip_one_label(path):
    """Keeps the file's size and its time."""
    before, text = path.stat(), path.read_text()
    at = text.index("\n0,", len(text) // 2) + 1
    path.write_text(f"{text[:at]}1{text[at + 1 :]}")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("name", ["part-1.csv", "held-out.csv"])
@pytest.mark.parametrize("same_size", [False, True])
def test_hosts_with_different_copies_of_a_file_are_refused(host, name, same_size):
    require_mount_namespace()
    held_out = shutil.copy(host.folder / "part-0.csv", host.folder / "held-out.csv")
    ours, theirs = host.folder / name, host.folder / "theirs"
    shutil.copy(ours, theirs)
    host.coordinator()
    host.worker()
    bind = 'mount --bind "$0" "$1" && shift && exec "$@"'
    host.worker(prefix=["unshare", "-rm", "sh", "-c", bind, theirs, ours])
    options = ["--ranks", 2, "--wait", "--eval", held_out]
    host.submit(*options, output=host.folder / "alike")

    if same_size:
        flip_one_label(theirs)
    else:
        theirs.write_text("".join(ours.read_text().splitlines(keepends=True)[:-10]))
    text = host.submit(*options, status=2).stderr
    assert f"{name} differs between rank 0 and rank 1" in text
    assert not list(host.output.glob("checkpoints/*"))


@pytest.mark.parametrize("keep", [0, 2])
@pytest.mark.parametrize("same_size", [False, True])
def test_a_finished_job_refuses_a_file_that_was_replaced(lockstep, tmp_path, keep, same_size):
    job, train = click_job(tmp_path, click_rows(500, seed=1)), tmp_path / "train.csv"
    run(lockstep, job, f"checkpoint.keep={keep}")
    original, report = train.read_bytes(), report_of(tmp_path / "out")
    if same_size:
        flip_one_label(train)
    else:
        os.utime(write_rows(train, click_rows(400, seed=2)), LONG_AGO)
    for epochs in (2, 3):
        assert "train.csv has changed" in run(lockstep, job, f"epochs={epochs}", status=2)
    train.write_bytes(original)
    log = run(lockstep, job)
    assert "it is finished" in log and "warning" not in log
    assert report_of(tmp_path / "out") == report


def test_a_stopped_job_resumes_on_the_same_bytes_and_on_no_others(host, unbroken):
    run = host.run(*SLOW)
    host.training()
    run.process.terminate()
    run.wait(4)
    host.open_gate()
    path = host.folder / "part-2.csv"
    original = path.read_bytes()
    flip_one_label(path)
    assert "part-2.csv has changed" in host.run(*SLOW).wait(2)
    path.write_bytes(original)
    os.utime(path, LONG_AGO)
    assert "resuming" in host.run(*SLOW).wait()
    unbroken.check(host.output)


def test_a_running_job_goes_on_when_its_files_are_touched_or_copied_again(host, unbroken):
    run = host.run(*SLOW)
    step = host.training()["step"]
    os.utime(host.folder / "part-0.csv", LONG_AGO)
    shutil.copy(host.folder / "part-1.csv", host.folder / "copy")
    (host.folder / "copy").rename(host.folder / "part-1.csv")
    host.training(step=step + 14)
    host.open_gate()
    run.wait()
    assert report_of(host.output)["restarts"] == 0
    unbroken.check(host.output)


@pytest.mark.parametrize("move", [shutil.move, shutil.copytree])
def test_a_project_goes_on_in_another_folder(lockstep, tmp_path, move):
    first, second = tmp_path / "first", tmp_path / "deeper/second"
    for folder in (first, second.parent):
        folder.mkdir()
    job = click_job(first, click_rows(500, seed=1))
    (first / "filter.sh").write_text("cat")
    lockstep.train(job, first / "base")
    settings = ["warm_start=base", "data.pipe_command=sh filter.sh", "data.cache=cache"]
    settings += ["early_stopping.patience=9"]
    run(lockstep, job, *settings)
    scores = predict(lockstep, first / "out", first / "eval.csv")
    lockstep.train(job, tmp_path / "unbroken", *with_settings(*settings, "epochs=3"))

    move(first, second)
    for name in ("train.csv", "eval.csv"):
        os.utime(second / name, LONG_AGO)
    assert (predict(lockstep, second / "out", second / "eval.csv") == scores).all()
    assert "it is finished" in run(lockstep, second / job.name, *settings)
    assert "resuming" in run(lockstep, second / job.name, *settings, "epochs=3")
    assert model_of(second / "out") == model_of(tmp_path / "unbroken")


def test_a_file_may_be_renamed_but_another_is_another_job(lockstep, tmp_path):
    job = click_job(tmp_path, click_rows(500, seed=1))
    for name, epochs in [("a", 1), ("b", 2)]:
        lockstep.train(job, tmp_path / name / "base", "--set", f"epochs={epochs}")
    run(lockstep, job, "warm_start=a/base")
    (tmp_path / "train.csv").rename(tmp_path / "renamed.csv")
    same = ['data.train=["renamed.csv"]', "warm_start=a/base"]
    assert "resuming" in run(lockstep, job, *same, "epochs=3")
    for other in ['data.train=["eval.csv"]', "warm_start=b/base"]:
        assert "another job" in run(lockstep, job, *same, "epochs=3", other, status=2)


def test_a_finished_job_is_not_the_same_in_another_encoding(lockstep, tmp_path):
    job = click_job(tmp_path, click_rows(500, seed=1))
    run(lockstep, job)
    assert "another job" in run(lockstep, job, "data.encoding=GBK", status=2)


def test_a_paddle_model_scores_after_its_project_has_moved(lockstep, data_dir, tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    shutil.copytree(data_dir / "paddle/integers/mod_lookup", first, copy_function=shutil.copyfile)
    first.chmod(0o755)
    run(lockstep, first / "job.pbtxt", "paddle.scores=fc_0.tmp_1")
    scores = predict(lockstep, first / "out", first / "train.txt")
    first.rename(second)
    assert (predict(lockstep, second / "out", second / "train.txt") == scores).all()
    assert "it is finished" in run(lockstep, second / "job.pbtxt", "paddle.scores=fc_0.tmp_1")


def test_a_finished_job_whose_filter_has_changed_is_refused(lockstep, tmp_path):
    job = click_job(tmp_path, click_rows(500, seed=1))
    (tmp_path / "filter.sh").write_text("cat\n")
    run(lockstep, job, "data.pipe_command=bash filter.sh")
    assert "is finished" in run(lockstep, job, "data.pipe_command=bash filter.sh")
    (tmp_path / "filter.sh").write_text("head -n 100\n")
    assert "has changed" in run(lockstep, job, "data.pipe_command=bash filter.sh", status=2)
