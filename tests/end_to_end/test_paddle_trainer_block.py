"""A preset's values in fetches, dumps and NaN checks, against NumPy."""

import re

import numpy as np
import pytest
from safetensors.numpy import load_file
from small_jobs import click_job, click_rows, linear_job, sigmoid, train_on, write_rows


def with_trainer(job, fields):
    job.write_text(f"{job.read_text()}\ntrainer {{ {fields} }}")
    return job


def numbers(pattern, text):
    return np.array([re.split("[ ,]", found) for found in re.findall(pattern, text)], float)


def test_a_preset_fetches_and_dumps_its_values(lockstep, device, tmp_path):
    rows = np.array([row[:3] for row in click_rows(12, seed=1)])
    job = with_trainer(
        linear_job(tmp_path, features=2, learning_rate=0.5, batch_size=4),
        """fetch_config { fetch_var_names: "loss" print_period: 1 }
           dump_fields_path: "dump" dump_fields: ["label", "x1", "scores", "logits@GRAD"]
           dump_param: ["dense/weight", "bias@GRAD"]""",
    )
    output = tmp_path / "out"
    lockstep.train(job, output, "--train", write_rows(tmp_path / "rows.csv", rows), device=device)

    weights, bias, steps = np.zeros(2), 0, []
    for batch in rows.reshape(3, 4, 3):
        labels, x = batch[:, 0], batch[:, 1:]
        scores = sigmoid(x @ weights + bias)
        errors = (scores - labels) / 4
        weights, bias = weights - 0.5 * errors @ x, bias - 0.5 * errors.sum()
        loss = -np.log(np.where(labels, scores, 1 - scores)).mean()
        steps.append((labels, x[:, 1], scores, errors, weights, [errors.sum()], [loss]))
    text = (output / "dump/part-000-00000").read_text() + (output / "fetches.txt").read_text()
    patterns = [rf"\t{name}:1:(\S+)" for name in ("label", "x1", "scores", "logits@GRAD")]
    patterns += [r",dense/weight\)(.+)", r",bias@GRAD\)(.+)", r"loss\[1\]:\[(.+)\]"]
    for pattern, expected in zip(patterns, zip(*steps, strict=True), strict=True):
        actual = numbers(pattern, text).ravel()
        np.testing.assert_allclose(actual, np.ravel(expected), rtol=1e-4, atol=1e-7)


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_converter_that_fails_late_on_rank_1_fails_the_run_and_is_run_again(
    lockstep, tmp_path, ranks
):
    """Rank 1 has the smaller file, and its converter prints all of it before it fails."""
    job = linear_job(tmp_path, features=1, learning_rate=0.1, batch_size=64)
    converter, out = tmp_path / "convert.sh", tmp_path / "out"
    with_trainer(job, f'dump_fields_path: "d" dump_fields: "x0" dump_converter: "sh {converter}"')
    files = train_on(
        write_rows(tmp_path / "a.csv.gz", [[1, 1]] * 90000),
        write_rows(tmp_path / "b.csv.gz", [[0, 2]] * 3),
    )
    converter.write_text("""awk '{ print } END { if (NR == 3) { system("sleep 1"); exit 1 } }'""")
    failed = lockstep(
        "run", job, "--output", out, "--device", "cpu", "--ranks", 2, *files, status=2
    )
    assert "rank 1" in failed.stderr
    converter.write_text("cat")
    lockstep.train(job, out, *files, ranks=ranks)
    dumps = {path.name: len(path.read_text().splitlines()) for path in (out / "d").iterdir()}
    assert dumps == {"part-000-00000": 90000, "part-001-00000": 3}


def test_a_table_is_dumped_by_its_saved_name(lockstep, device, tmp_path):
    job = click_job(tmp_path, click_rows(50, seed=1), optimizer="sgd { learning_rate: 0 }")
    with_trainer(job, 'dump_fields_path: "dump" dump_param: "embedding/b"')
    lockstep.train(job, tmp_path / "out", device=device, ranks=2)
    dumped = numbers(r"\(0,0,embedding/b\)(.+)", (tmp_path / "out/dump/part-000-00000").read_text())
    saved = load_file(tmp_path / "out/model.safetensors")["embedding/b"]
    np.testing.assert_allclose(dumped.ravel(), saved.ravel(), rtol=1e-5)
    assert not (tmp_path / "out/dump/part-001-00000").read_text()


def test_n4_a_checked_parameter_of_a_preset_is_named(lockstep, device, tmp_path):
    job = linear_job(tmp_path, features=1, learning_rate=1e30, batch_size=2)
    with_trainer(job, 'check_nan_var_names: ["bias", "dense/weight"]')
    options = ["--train", write_rows(tmp_path / "rows.csv", [[1, 1e20]] * 8), "--ranks", 2]
    failed = lockstep(
        "run", job, "--output", tmp_path / "o", "--device", device, *options, status=3
    )
    assert '"dense/weight" is not finite in step 1,' in failed.stderr


@pytest.mark.parametrize(
    ("fields", "status", "words"),
    [
        ('check_nan_var_names: "score"', 2, 'Did you mean "scores"'),
        ('hogwild_param { skip_ops: "adam" }', 0, "skip_ops is set but has no effect"),
    ],
)
def test_a_presets_trainer_block_is_checked(lockstep, tmp_path, fields, status, words):
    job = with_trainer(click_job(tmp_path, click_rows(50, seed=1)), fields)
    checked = lockstep("check", job, status=status)
    assert words in checked.stdout + checked.stderr
