"""What a Paddle program's scores are, and which metrics they get."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pytest
from small_jobs import sigmoid

SCRIPTS = Path(__file__).resolve().parents[2] / "scripts"
IDS = np.arange(200) % 10
LABELS = {"clicks": (IDS % 2 + (np.arange(200) % 7 == 0)) % 2, "values": 1.5 * IDS}

EXPORT = """
import sys
sys.path.insert(0, sys.argv[1])
import paddle
import paddle.nn.functional as F
from paddle.static import nn
from paddle_export import export_job

paddle.enable_static()
executor = paddle.static.Executor(paddle.CPUPlace())
for case in ("sigmoid", "logit", "value", "product", "stretched", "unlabelled", "server"):
    main, startup = paddle.static.Program(), paddle.static.Program()
    with paddle.static.program_guard(main, startup), paddle.utils.unique_name.guard():
        y, ids = paddle.static.data("y", [-1, 1]), paddle.static.data("ids", [-1, 1], "int64")
        lookup = nn.sparse_embedding if case == "server" else nn.embedding
        z = nn.fc(lookup(ids, [10, 4]), 1)
        p = F.sigmoid(z)
        has_loss_op = case in ("sigmoid", "logit", "server")
        others = {"logit": z, "value": z, "product": (p * p).reshape([-1, 1]), "stretched": p * 15}
        score = others.get(case, p)
        loss = F.binary_cross_entropy_with_logits(z, y) if has_loss_op else F.mse_loss(score, y)
        paddle.optimizer.SGD(0.02).minimize(loss)
    executor.run(startup)
    rows = "values" if case in ("value", "stretched") else "clicks"
    dataset = paddle.distributed.QueueDataset()
    dataset.init(batch_size=20, thread_num=1, use_var=[y, ids], pipe_command="cat")
    dataset.set_filelist([rows])
    label = None if has_loss_op or case == "unlabelled" else y
    export_job(
        case, main, startup, dataset, eval_files=[rows], scores=[score], label=label,
        save_parameters=True,
    )
"""


@pytest.fixture(scope="module")
def jobs(paddle_python, tmp_path_factory):
    folder = tmp_path_factory.mktemp("scores")
    for name, labels in LABELS.items():
        lines = (f"1 {label} 1 {key}\n" for label, key in zip(labels, IDS, strict=True))
        (folder / name).write_text("".join(lines))
    command = [Path(paddle_python).absolute(), "-B", "-c", EXPORT, SCRIPTS]
    subprocess.run(command, cwd=folder, check=True, timeout=120)
    return folder


def train(lockstep, jobs, case, rows, output, *options):
    """Its evaluation, what `predict` prints, and what an export calls that."""
    metrics = lockstep.train(jobs / case / "job.pbtxt", output, *options)["eval"]
    printed = lockstep("predict", output, jobs / rows, "--device", "cpu").stdout
    lockstep("export", output, "--format", "onnx", "--to", output / "served")
    (label,) = json.loads((output / "served/inputs.json").read_text())["output"]["labels"]
    return metrics, np.array(printed.split(), float), label["score"]


@pytest.mark.parametrize("case", ["sigmoid", "logit", "product", "server"])
def test_a_click_score_is_evaluated_as_a_probability(lockstep, jobs, tmp_path, case):
    metrics, printed, kind = train(lockstep, jobs, case, "clicks", tmp_path)
    assert kind == ("value" if case == "logit" else "probability")
    scores, labels = sigmoid(printed) if case == "logit" else printed, LABELS["clicks"]
    log_loss = -np.log(np.where(labels, scores, 1 - scores)).mean()
    assert metrics["logloss"] == pytest.approx(log_loss, rel=1e-5)
    assert metrics["calibration"] == pytest.approx(scores.mean() / labels.mean(), rel=1e-5)


@pytest.mark.parametrize(
    ("case", "rows", "options"),
    [
        ("value", "values", []),
        ("stretched", "values", []),
        ("product", "clicks", ["--set", "paddle.numeric_label=true"]),
    ],
)
def test_an_estimate_is_compared_with_its_number(lockstep, jobs, tmp_path, case, rows, options):
    metrics, scores, kind = train(lockstep, jobs, case, rows, tmp_path, *options)
    labels = LABELS[rows]
    assert (kind, metrics["auc"], metrics["logloss"]) == ("value", None, None)
    assert metrics["rmse"] == pytest.approx(np.sqrt(np.mean((scores - labels) ** 2)), rel=1e-4)
    assert metrics["calibration"] == pytest.approx(scores.mean() / labels.mean(), rel=1e-5)


def test_a_missing_label_is_found_before_training(lockstep, jobs, tmp_path):
    job = jobs / "unlabelled/job.pbtxt"
    checked = lockstep("check", job, status=2)
    assert "set paddle.label" in checked.stdout + checked.stderr
    refusal = lockstep("run", job, "--output", tmp_path, "--device", "cpu", status=2)
    assert "set paddle.label" in refusal.stderr
    assert lockstep.train(job, tmp_path, "--set", "paddle.label=y")["eval"]["rows"] == 200
