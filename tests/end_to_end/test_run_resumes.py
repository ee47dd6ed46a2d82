"""Early stopping and the hourly loop decide as an unbroken run does, from any checkpoint."""

import json
import shutil

from processes import model_of
from small_jobs import click_job, click_rows, with_settings, write_rows


def rewound_copies(finished):
    """Copies of a run's folder, each of which has another checkpoint as its newest."""
    names = sorted(path.name for path in (finished / "checkpoints").iterdir())
    assert len(names) >= 4
    for kept in range(1, len(names) + 1):
        output = finished.parent / f"rewound-{kept}"
        shutil.copytree(finished, output)
        for name in names[kept:]:
            shutil.rmtree(output / "checkpoints" / name)
        (output / "model.safetensors").unlink()
        yield output


def outcome_of(output):
    report = json.loads((output / "report.json").read_text())
    del report["samples_per_s"]
    lines = map(json.loads, (output / "metrics.jsonl").read_text().splitlines())
    return report, [line for line in lines if "eval" in line], model_of(output)


def test_early_stopping(lockstep, device, tmp_path):
    """Checkpoints fall between evaluations and on them. Later best models lie about, too."""
    job = click_job(tmp_path, click_rows(600, seed=1), optimizer="adam { learning_rate: 0.01 }")
    settings = with_settings(
        *("epochs=30", "early_stopping.patience=4", "evaluation.every_steps=4"),
        *("checkpoint.every_steps=6", "checkpoint.keep=100"),
    )
    whole = tmp_path / "whole"
    report = lockstep.train(job, whole, *settings, device=device, ranks=2)
    assert report["early_stopping"]["stopped"]
    for output in rewound_copies(whole):
        lockstep.train(job, output, *settings, device=device, ranks=2)
        assert outcome_of(output) == outcome_of(whole)


def test_partitions(lockstep, device, tmp_path):
    """Checkpoints fall within an epoch, at the end of one, and between partitions."""
    job, whole = click_job(tmp_path, []), tmp_path / "whole"
    for day in (1, 2):
        folder = tmp_path / f"logs/2024010{day}"
        folder.mkdir(parents=True)
        write_rows(folder / "rows.csv", click_rows(500, seed=day))
        (folder / "done").write_text("not a row")
    settings = with_settings(
        'partitions={ folder: "logs" pattern: "%Y%m%d" last: "20240102" done_marker: "done" }',
        *("data.train=[]", "checkpoint.every_steps=6", "checkpoint.keep=100"),
    )
    report = lockstep.train(job, whole, *settings, device=device)
    assert (report["rows"]["trained"], report["eval"]["rows"]) == (2 * 2 * 500, 2001)
    for output in rewound_copies(whole):
        lockstep.train(job, output, *settings, device=device)
        assert outcome_of(output) == outcome_of(whole)
        assert (output / "partitions.jsonl").read_text() == (whole / "partitions.jsonl").read_text()
        lockstep("merge", output, "--to", tmp_path / "merged")
        assert model_of(tmp_path / "merged") == model_of(whole)
