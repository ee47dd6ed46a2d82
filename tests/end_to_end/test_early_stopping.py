"""Evaluation during training, and early stopping."""

import json
import os
import signal

import pytest
from processes import model_of, report_of
from small_jobs import click_job, click_rows, tensors_of, with_settings, write_rows

# So few rows that the model learns them by heart within a few epochs.
ROWS = click_rows(600, seed=1)
EARLY = ["epochs=30", "early_stopping.patience=2"]


def overfitting_job(folder):
    return click_job(folder, ROWS, optimizer="adam { learning_rate: 0.01 }")


def evaluations(output):
    lines = map(json.loads, (output / "metrics.jsonl").read_text().splitlines())
    return [line for line in lines if "eval" in line and "epoch" in line]


@pytest.mark.parametrize(
    ("metric", "name", "pick"), [("LOSS", "logloss", min), ("AUC", "auc", max)]
)
def test_the_best_epoch_s_model_is_kept(lockstep, device, tmp_path, metric, name, pick):
    job, output = overfitting_job(tmp_path), tmp_path / "out"
    settings = with_settings(*EARLY, f"early_stopping.metric={metric}")
    report = lockstep.train(job, output, *settings, device=device, ranks=2)
    seen = evaluations(output)
    best = pick(seen, key=lambda line: line["eval"][name])
    assert 1 < best["epoch"] == len(seen) - 2 < 28
    assert report["steps"] == seen[-1]["step"]
    assert report["eval"] == best["eval"]
    assert report["early_stopping"] == {
        "stopped": True,
        "best_step": best["step"],
        "best_epoch": best["epoch"],
    }

    plain = with_settings(f"epochs={best['epoch']}")
    lockstep.train(job, tmp_path / "plain", *plain, device=device, ranks=2)
    assert model_of(output) == model_of(tmp_path / "plain")


def test_a_job_that_stopped_early_says_how_to_go_on(lockstep, tmp_path):
    job, output = overfitting_job(tmp_path), tmp_path / "out"
    lockstep.train(job, output, *with_settings(*EARLY))
    assert (
        "stopped early" in lockstep("run", job, "--output", output, *with_settings(*EARLY)).stderr
    )


def test_scores_on_other_held_out_rows_are_not_compared(lockstep, device, tmp_path):
    job, output, held_out = overfitting_job(tmp_path), tmp_path / "out", tmp_path / "eval.csv"
    lockstep.train(job, output, *with_settings(*EARLY, "epochs=1"), device=device, ranks=2)
    model, report = model_of(output), report_of(output)
    original = held_out.rename(tmp_path / "original.csv")
    write_rows(held_out, click_rows(300, seed=5))
    command = ["run", job, "--output", output, "--device", device, *with_settings(*EARLY)]
    assert f"{held_out} has changed" in lockstep(*command, status=2).stderr
    assert (model_of(output), report_of(output)) == (model, report)

    original.replace(held_out)
    lockstep(*command)
    assert report_of(output)["early_stopping"]["stopped"]


def test_held_out_rows_that_change_during_a_run_end_it(lockstep, tmp_path):
    job, output = overfitting_job(tmp_path), tmp_path / "out"
    write_rows(tmp_path / "other.csv", click_rows(300, seed=5))
    # Once there is a best model, the filter replaces the held-out file that it has just read.
    is_held_out = f'test $(echo "$rows" | wc -l) != {len(ROWS)}'
    replace = f"if test -d out/best && {is_held_out}; then mv other.csv eval.csv; fi"
    command = json.dumps(f'rows=$(cat); echo "$rows"; {replace}')
    scaled = "data.dense[0].standardize=true"
    settings = with_settings(*EARLY, scaled, f"data.pipe_command={command}")
    refusal = lockstep("run", job, "--output", output, "--device", "cpu", *settings, status=2)
    assert "eval.csv has changed since early stopping" in refusal.stderr
    (best,) = (output / "best").iterdir()
    assert f"{best} as the `warm_start`" in refusal.stderr
    warm = with_settings(f"warm_start={best}")
    unscaled = lockstep("run", job, "--output", tmp_path / "next", *warm, status=2)
    assert "standardize: true" in unscaled.stderr
    lockstep.train(job, tmp_path / "next", *warm, "--set", scaled)


@pytest.mark.parametrize("tables", ["REPLICATED", "SHARDED"])
def test_the_best_model_has_the_keys_that_it_had_then(lockstep, device, tmp_path, tables):
    """After the first evaluation, which stays the best, keys are still admitted and evicted."""
    job = overfitting_job(tmp_path)
    job.write_text(job.read_text().replace("rows: 211", ""))
    growth = ["growth={ admit_after: 3 max_rows: 130 sweep_steps: 1 }", f"strategy.tables={tables}"]

    def train(name, *settings):
        arguments = with_settings(*growth, *settings)
        report = lockstep.train(job, tmp_path / name, *arguments, device=device, ranks=2)
        return report["eval"], model_of(tmp_path / name)

    early = train("early", "epochs=9", "early_stopping.min_delta=1")
    assert early == train("first", "epochs=1")
    assert train("watched", "epochs=3", "evaluation.every_steps=2") == train("last", "epochs=3")
    keys = [tensors_of(tmp_path / name)["embedding/a/keys"].tolist() for name in ("first", "last")]
    assert keys[0] != keys[1]


def test_kills_and_a_stop_do_not_change_the_outcome(host, lockstep, tmp_path):
    slow = ["data.pipe_command=test -e gate || sleep 0.1; cat", "checkpoint.every_steps=5"]
    settings = with_settings(*slow, "epochs=200", "early_stopping={ min_delta: 0.15 patience: 30 }")
    run = host.run(*settings)
    os.kill(host.training(step=8)["ranks"][1]["pid"], signal.SIGKILL)
    host.training(generation=2, step=20)
    lockstep("stop", "--connect", host.output)
    run.wait(4)
    host.open_gate()
    host.run(*settings).wait()

    expected = lockstep.train(host.job, tmp_path / "unbroken", *settings, ranks=2)
    assert expected["early_stopping"]["stopped"]
    assert model_of(host.output) == model_of(tmp_path / "unbroken")
    for name in ("steps", "rows", "train", "eval", "early_stopping"):
        assert report_of(host.output)[name] == expected[name]
    assert len(list((host.output / "best").iterdir())) <= 4


def test_evaluating_between_steps_leaves_training_as_it_is(lockstep, device, tmp_path):
    job = overfitting_job(tmp_path)
    lockstep.train(job, tmp_path / "plain", device=device)
    settings = with_settings("evaluation.every_steps=3", "metrics.every_steps=2")
    report = lockstep.train(job, tmp_path / "out", *settings, device=device)
    assert model_of(tmp_path / "out") == model_of(tmp_path / "plain")
    seen = evaluations(tmp_path / "out")
    assert [line["step"] for line in seen] == [3, 5, 6, 9, 10]
    assert seen[-1]["eval"] == report["eval"]
    assert "early_stopping" not in report


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        (["early_stopping.task=lable"], 'Did you mean "label"'),
        (["early_stopping.metric=GAUC"], "data.group"),
        (["early_stopping.patience=0"], "at least 1"),
        (["early_stopping.patience=1", "data.eval=[]"], "needs held-out rows"),
        (["early_stopping.metric=AUC", "data.label.positive=never"], "AUC is undefined on"),
    ],
)
def test_early_stopping_that_cannot_work_is_refused(lockstep, tmp_path, settings, words):
    arguments = ["--output", tmp_path / "out", "--device", "cpu", *with_settings(*settings)]
    assert words in lockstep("run", overfitting_job(tmp_path), *arguments, status=2).stderr
