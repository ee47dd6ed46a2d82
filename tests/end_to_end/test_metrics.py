"""The report's numbers, against arithmetic."""

import json
import math

import numpy as np
import pytest
from small_jobs import (
    click_job,
    click_rows,
    exact_auc,
    linear_job,
    logistic_regression,
    predict,
    sigmoid,
    train_on,
    with_settings,
    write_rows,
)

# One step on these, from zeros, sets the weight to half the learning rate and leaves the bias at 0.
OPPOSITES = [[1, 1], [0, -1]]


def weighted_auc(scores, labels, weights):
    pairs = np.outer(weights * labels, weights * (1 - labels))
    wins = (np.sign(scores[:, None] - scores[None, :]) + 1) / 2
    return np.average(wins, weights=pairs) if pairs.any() else None


def value_metrics(scores, labels, weights):
    return {
        **dict.fromkeys(["auc", "logloss", "ne"]),
        "calibration": weights @ scores / (weights @ labels),
        "rmse": math.sqrt(np.average((scores - labels) ** 2, weights=weights)),
    }


def click_metrics(scores, labels, weights, groups=None):
    def log_loss(predicted):
        return -np.average(np.log(np.where(labels == 1, predicted, 1 - predicted)), weights=weights)

    metrics = value_metrics(scores, labels, weights) | {
        "auc": weighted_auc(scores, labels, weights),
        "logloss": log_loss(scores),
        "ne": log_loss(scores) / log_loss(np.average(labels, weights=weights)),
    }
    if groups is not None:
        members = [groups == group for group in set(groups)]
        aucs = [(weighted_auc(scores[m], labels[m], weights[m]), weights[m].sum()) for m in members]
        values, sizes = zip(*(pair for pair in aucs if pair[0] is not None), strict=True)
        metrics["gauc"] = np.average(values, weights=sizes)
    return metrics


def test_m1_auc_is_over_all_ranks(lockstep, device, tmp_path):
    """The weight is 1, so x is the logit. Each rank's own AUC is 1."""
    job = linear_job(tmp_path, features=1, learning_rate=2, batch_size=4)
    arguments = train_on(write_rows(tmp_path / "train.csv", OPPOSITES))
    for name, scores in [("low.gz", [0.1, 0.2]), ("high.gz", [0.8, 0.9])]:
        rows = [[label, math.log(score / (1 - score))] for label, score in enumerate(scores)]
        arguments += ["--eval", write_rows(tmp_path / name, rows)]
    report = lockstep.train(job, tmp_path / "out", *arguments, device=device, ranks=2)
    assert report["train"]["loss"] == pytest.approx(math.log(2), rel=1e-5)
    assert report["eval"]["rows"] == 4
    assert report["eval"]["auc"] == 0.75
    assert report["eval"]["logloss"] == pytest.approx(-math.log(0.9 * 0.2 * 0.2 * 0.9) / 4, 1e-5)


def test_m2_a_misspelt_positive_gives_no_auc_and_a_warning(lockstep, device, tmp_path):
    job = linear_job(tmp_path, features=1, learning_rate=0.1, batch_size=4)
    rows = write_rows(tmp_path / "rows.csv", [["clicked", 1], ["ignored", 2]] * 5)
    arguments = ["--train", rows, "--eval", rows, "--set", "data.label.positive=cliked"]
    output = tmp_path / "out"
    result = lockstep("run", job, "--output", output, "--device", device, "--ranks", 2, *arguments)
    report = json.loads((output / "report.json").read_text())
    assert (report["eval"]["rows"], report["eval"]["auc"]) == (10, None)
    assert "clicked" in result.stderr
    assert "ignored" in result.stderr


def test_m3_auc_is_exact_when_all_scores_are_tiny(lockstep, device, tmp_path):
    batch = [[0, -0.05], [0, -0.05]]
    random = np.random.default_rng(3)
    xs = random.uniform(-2, 2, size=3000).round(4)
    labels = (random.random(3000) < sigmoid(xs)).astype(int)
    weight, bias = logistic_regression([batch], 20)
    scores = sigmoid(weight * xs + bias)
    assert scores.max() < 0.001

    job = linear_job(tmp_path, features=1, learning_rate=20, batch_size=64)
    arguments = train_on(write_rows(tmp_path / "train.csv", batch))
    arguments += ["--eval", write_rows(tmp_path / "eval.csv", zip(labels, xs, strict=True))]
    report = lockstep.train(job, tmp_path / "out", *arguments, device=device, ranks=2)
    assert report["eval"]["auc"] == pytest.approx(exact_auc(scores, labels), abs=1e-4)
    printed = predict(lockstep, tmp_path / "out", tmp_path / "eval.csv")
    np.testing.assert_allclose(printed, scores, rtol=1e-5)


def test_n3_logits_of_100_give_a_finite_loss(lockstep, device, tmp_path):
    """The first step sets the weight to 100, and the second batch contradicts it."""
    job = linear_job(tmp_path, features=1, learning_rate=200, batch_size=2)
    rows = write_rows(tmp_path / "rows.csv", [*OPPOSITES, [0, 1], [1, -1]])
    report = lockstep.train(job, tmp_path / "out", "--train", rows, "--eval", rows, device=device)
    assert report["train"]["loss"] == pytest.approx((math.log(2) + 100) / 2, rel=1e-5)
    # Half the rows are wrong, and evaluation keeps probabilities 1e-7 from 0 and 1.
    assert report["eval"]["logloss"] == pytest.approx(-math.log(1e-7) / 2, rel=1e-5)


def test_n3_a_dense_nan_is_a_bad_row(lockstep, device, tmp_path):
    job = linear_job(tmp_path, features=1, learning_rate=2, batch_size=4)
    arguments = train_on(
        write_rows(tmp_path / "rows.csv", [OPPOSITES[0], [1, "nan"], OPPOSITES[1]])
    )
    refused = tmp_path / "refused"
    result = lockstep("run", job, "--output", refused, "--device", device, *arguments, status=2)
    assert "rows.csv:2" in result.stderr
    assert "x0" in result.stderr
    assert not (refused / "model.safetensors").exists()

    arguments += with_settings("data.max_bad_rows=1")
    report = lockstep.train(job, tmp_path / "out", *arguments, device=device)
    assert report["rows"] == {"read": 3, "trained": 2, "rejected": 1, "dropped": 0}
    scores = predict(lockstep, tmp_path / "out", write_rows(tmp_path / "one.csv", [[0, 1]]))
    assert scores == pytest.approx([sigmoid(1)], rel=1e-5)


def test_the_report_eval_and_predict_tell_one_story(lockstep, device, tmp_path):
    job = click_job(tmp_path, click_rows(3000, seed=1))
    output, rows = tmp_path / "out", tmp_path / "eval.csv"
    arguments = with_settings("strategy.precision=FP32")
    reported = lockstep.train(job, output, *arguments, device=device, ranks=2)["eval"]

    labels = np.loadtxt(rows, delimiter=",", usecols=0)
    scores = predict(lockstep, output, rows)
    expected = {"rows": len(labels), **click_metrics(scores, labels, np.ones(len(labels)))}
    assert reported == pytest.approx(expected, abs=1e-5)
    assert json.loads(lockstep("eval", output, rows).stdout) == pytest.approx(expected, abs=1e-5)


def test_bad_rows_to_evaluate_are_counted_over_all_ranks(lockstep, tmp_path):
    job = linear_job(tmp_path, features=1, learning_rate=1, batch_size=4)
    arguments = train_on(write_rows(tmp_path / "train.csv", OPPOSITES))
    for name in ("a.gz", "b.gz"):
        arguments += ["--eval", write_rows(tmp_path / name, [*OPPOSITES, [1, "oops"]])]
    place = ["--output", tmp_path / "refused", "--device", "cpu", "--ranks", 2]
    result = lockstep("run", job, *place, *arguments, "--set", "data.max_bad_rows=1", status=2)
    assert "2 rows to evaluate" in result.stderr
    arguments += with_settings("data.max_bad_rows=2")
    assert lockstep.train(job, tmp_path / "out", *arguments, ranks=2)["eval"]["rows"] == 4


def test_training_metrics_score_each_row_before_it_is_trained(lockstep, device, tmp_path):
    random = np.random.default_rng(5)
    xs = random.normal(size=600).round(3)
    rows = np.column_stack([random.random(600) < sigmoid(2 * xs), xs])
    batches = np.split(rows, 6)
    scores = [np.full(100, 0.5)]
    for step in range(1, 6):
        weight, bias = logistic_regression(batches[:step], 1)
        scores.append(sigmoid(weight * batches[step][:, 1] + bias))
    scores = np.concatenate(scores)

    def expected(begin, end):
        metrics = click_metrics(scores[begin:end], rows[begin:end, 0], np.ones(end - begin))
        # Scores within 0.001 of each other may share a bin.
        auc = pytest.approx(metrics["auc"], abs=1e-3)
        return {name: pytest.approx(value, rel=1e-5) for name, value in metrics.items()} | {
            "rows": end - begin,
            "auc": auc,
        }

    job = linear_job(tmp_path, features=1, learning_rate=1, batch_size=100, data="lanes: 1")
    arguments = train_on(write_rows(tmp_path / "rows.csv", rows.tolist()))
    arguments += with_settings("metrics.every_steps=4", "metrics.every_seconds=0")
    output = tmp_path / "out"
    reported = lockstep.train(job, output, *arguments, device=device)["train"]
    assert reported.pop("loss") == pytest.approx(reported["logloss"], rel=1e-5)
    assert reported == expected(0, 600)
    lines = map(json.loads, (output / "metrics.jsonl").read_text().splitlines())
    assert [line for line in lines if "train" in line] == [
        {"step": 4, "epoch": 1, "train": expected(0, 400)},
        {"step": 6, "epoch": 1, "train": expected(400, 600)},
    ]
    assert not (output / "checkpoints/step-000000000004").exists()


def test_each_task_has_its_metrics_with_weights_and_groups(lockstep, device, tmp_path):
    """The second run cannot move the first one's model, so it trains on the scores it evaluates."""
    random = np.random.default_rng(6)
    xs, users = random.normal(size=(2, 900)).round(3), random.integers(60, size=900)
    clicks = (random.random(900) < sigmoid(2 * xs[0] + users / 30 - 1)).astype(int)
    stays = (3 + xs[1] + random.normal(size=900)).round(3)
    weights = random.choice([0, 0.25, 1, 7.5], size=900)
    path = write_rows(tmp_path / "rows.csv", zip(clicks, stays, weights, users, *xs, strict=True))
    job = tmp_path / "job.pbtxt"
    job.write_text("""
        data {
          train: "rows.csv" eval: "rows.csv" batch_size: 64
          csv { columns: ["click", "stay \\"s\\"", "w", "user", "a", "b"] }
          label { name: "click" } label { name: "stay \\"s\\"" numeric: true }
          weight: "w" group: "user" dense { name: ["a", "b"] }
        }
        model { mmoe {} } optimizer { adam { learning_rate: 0.01 } } strategy { precision: FP32 }
    """)
    lockstep.train(job, tmp_path / "first", device=device)
    output = tmp_path / "out"
    still = with_settings("warm_start=first", "optimizer=sgd { learning_rate: 1e-30 }")
    report = lockstep.train(
        job, output, *still, "--set", "metrics.every_steps=4", device=device, ranks=3
    )

    scores = predict(lockstep, output, path).reshape(-1, 2)
    expected = {
        "click": click_metrics(scores[:, 0], clicks, weights, users),
        'stay "s"': value_metrics(scores[:, 1], stays, weights) | {"gauc": None},
    }
    printed = json.loads(lockstep("eval", output, path).stdout)
    for seen, tolerance in [(report["eval"], 1e-5), (printed, 1e-5), (report["train"], 2e-4)]:
        assert seen["rows"] == 900
        assert seen["tasks"]["click"].items() <= seen.items()
        for name, metrics in expected.items():
            assert seen["tasks"][name] == pytest.approx(metrics, abs=tolerance)
    events = b"".join(path.read_bytes() for path in (output / "tensorboard").iterdir())
    for tag in ("train/gauc", "train/click/ne", 'eval/stay "s"/rmse'):
        assert tag.encode() in events
