"""From a Paddle script or a PaddleRec model to a job: readers, schedules, columns and groups."""

import gzip
import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from safetensors.numpy import load_file
from test_paddle_agreement import assert_agree, assert_same_weights, fetched, predict, train
from test_paddle_jobs import STATIC_MODEL, copy_with

ROOT = Path(__file__).resolve().parents[2]


def test_a_job_follows_each_scheduler(lockstep, paddle_cases, device, tmp_path):
    cases = sorted((paddle_cases / "schedules").iterdir())
    assert len(cases) == 11
    for case in cases:
        train(lockstep, case, tmp_path / case.name, device)
        expected = -np.cumsum([0, *np.load(case / "rates.npy")[:-1]])
        losses = fetched(tmp_path / case.name)["loss"]
        np.testing.assert_allclose(losses, expected, rtol=1e-5, err_msg=case.name)


def columns_of(case):
    """Each slot's values in each row."""
    feed = (case / "feed.prototxt").read_text()
    slots = re.findall(r'slots {\s+name: "(.*)"\s+type: "(.*)"', feed)
    columns = {name: [] for name, _ in slots}
    for line in gzip.decompress((case / "train.gz").read_bytes()).decode().splitlines():
        words = iter(line.split())
        for name, kind in slots:
            parse = float if kind == "float" else int
            columns[name].append([parse(next(words)) for _ in range(int(next(words)))])
    return dict(reversed(columns.items()))


def write_csv(path, columns):
    rows = (
        ["|".join(map(str, cell)) for cell in row] for row in zip(*columns.values(), strict=True)
    )
    path.write_text("".join(",".join(row) + "\n" for row in [list(columns), *rows]))


def write_parquet(path, columns):
    def plain(cells):
        return [cell[0] for cell in cells] if max(map(len, cells)) == 1 else cells

    pq.write_table(pa.table({name: plain(cells) for name, cells in columns.items()}), path)


def job_on_columns(case, folder, columns, kind="csv"):
    job = copy_with(case, folder, "multislot {}", f"{kind} {{}}")
    job.write_text(job.read_text().replace("train.gz", "rows"))
    (write_csv if kind == "csv" else write_parquet)(folder / "rows", columns)
    return job


@pytest.mark.parametrize("kind", ["csv", "parquet"])
@pytest.mark.parametrize("name", ["trained/deepfm", "trained/slot_dnn", "first_step/layers"])
def test_a_program_reads_columns_by_name(lockstep, paddle_cases, tmp_path, name, kind):
    case = paddle_cases / name
    job = job_on_columns(case, tmp_path / "job", columns_of(case), kind)
    train(lockstep, job.parent, tmp_path / "out", "cpu")
    assert_same_weights(tmp_path / "out", case)
    if (case / "scores.npy").exists():
        scores = predict(lockstep, tmp_path / "out", job.with_name("rows"), "cpu")
        assert_agree({"scores": scores[:32]}, {"scores": np.load(case / "scores.npy")})


@pytest.mark.parametrize(
    ("column", "cell", "words"),
    [
        ("grid", [1, 2], 'column "grid": has 2 values, but the program takes 6'),
        ("pair", [3, 3], "id 3 is outside its table, whose ids run from 0 to 2"),
        ("pair", ["a", 1], '"a" is not an integer'),
        ("floats", [0, 6, 0], "id 44 is outside its table, whose ids run from 0 to 37"),
    ],
)
def test_a_cell_that_does_not_fit_is_a_bad_row(
    lockstep, paddle_cases, tmp_path, column, cell, words
):
    case = paddle_cases / "first_step/layers"
    columns = columns_of(case)
    columns[column][4] = cell
    checked = lockstep("check", job_on_columns(case, tmp_path / "job", columns), status=2)
    assert "rows:6" in checked.stdout + checked.stderr
    assert words in checked.stdout + checked.stderr


def test_a_program_takes_a_group(lockstep, paddle_cases, tmp_path):
    case = paddle_cases / "trained/sequence_model"
    columns = columns_of(case)
    labels = np.ravel(columns["label"])
    users = np.arange(len(labels)) % 7
    job = job_on_columns(case, tmp_path / "job", columns | {"user": [[f"u{n}"] for n in users]})
    rows = job.with_name("rows")
    report = train(
        lockstep, job.parent, tmp_path / "out", "cpu", "data.group=user", f"data.eval={rows}"
    )
    scores = predict(lockstep, tmp_path / "out", rows, "cpu").ravel()

    def auc(own):
        clicked, others = scores[own & (labels == 1)], scores[own & (labels == 0)]
        return np.mean(np.sign(clicked[:, None] - others) + 1) / 2

    expected = np.average([auc(users == n) for n in range(7)], weights=np.bincount(users))
    assert report["eval"]["gauc"] == pytest.approx(expected, abs=1e-4)
    refused = lockstep("check", case / "job.pbtxt", "--set", "data.group=lable", status=2)
    assert 'no slot "lable". Did you mean "label"' in refused.stdout + refused.stderr


def paddlerec_model(folder, files, runner=""):
    home = folder / "PaddleRec/models/a 'model'"
    (home / "data").mkdir(parents=True)
    (folder / "PaddleRec/tools/utils/static_ps").mkdir(parents=True)
    (home / "data/part").write_text("0,3\n1,4,2,2\n" * 4 + "0,3\n1,4,2\n" * 5)
    (home / "config.yaml").write_text(
        "runner: {train_data_dir: data, test_data_dir: data, train_batch_size: 4, epochs: 3,\n"
        f"  print_interval: 1, {runner}}}\nhyper_parameters: {{table: {{rows: 2}}}}\n"
    )
    for name, text in files.items():
        (home / name).write_text(text)
    return home


def export(paddle_python, home, job, status=0):
    script = [os.path.abspath(paddle_python), "-B", ROOT / "scripts/paddlerec_export.py"]
    options = [home / "config.yaml", "--to", job, "-o", "hyper_parameters.table.rows=5"]
    result = subprocess.run([*script, *options], capture_output=True, text=True, timeout=120)
    assert result.returncode == status, result.stderr
    return result.stderr


FILTER = """
import sys, yaml
assert yaml.safe_load(open(sys.argv[1]))["hyper_parameters"]["table"]["rows"] == 5
assert sys.argv[2].endswith("PaddleRec/tools/utils/static_ps")
for line in sys.stdin:
    label, item = line.strip().split(",")[:2]
    print(1, label, 1, item)
"""


def test_a_pipe_command_gets_paddlerecs_arguments(lockstep, paddle_python, tmp_path):
    runner = "reader_type: QueueDataset, pipe_command: python3.7 filter.py"
    home = paddlerec_model(tmp_path, {"static_model.py": STATIC_MODEL, "filter.py": FILTER}, runner)
    export(paddle_python, home, tmp_path / "job")
    report = lockstep.train(tmp_path / "job/job.pbtxt", tmp_path / "out")
    assert (report["rows"]["trained"], report["eval"]["auc"]) == (54, 1)


READER = """
import numpy as np, paddle

class RecDataset(paddle.io.IterableDataset):
    def __init__(self, files, config):
        self.rows = [list(map(int, line.split(","))) for line in open(files[0])]

    def __iter__(self):
        for number, (label, *items) in enumerate(self.rows):
            length = max(len(row) - 1 for row in self.rows[number // 4 * 4 :][:4])
            lacking = length - len(items)
            mask = np.array([0] * len(items) + [-9] * lacking, "float32")
            yield [np.array([label]), np.array(items + [0] * lacking), mask]
"""
SEQUENCE_MODEL = STATIC_MODEL.replace(
    'return [paddle.static.data(name, [None, 1], "int64") for name in ("label", "C1")]',
    """data = paddle.static.data
        label, items = data("label", [-1, 1], "int64"), data("C1", [-1, -1], "int64")
        return [label, items, data("mask", [-1, -1])]""",
).replace("SGD(5.0)", "SGD(paddle.optimizer.lr.PiecewiseDecay([1], [5.0, 0.0]))")


def test_a_python_reader_is_run_once(lockstep, paddle_python, tmp_path):
    home = paddlerec_model(tmp_path, {"static_model.py": SEQUENCE_MODEL, "reader.py": READER})
    said = export(paddle_python, home, tmp_path / "job")
    assert "C1 to [3] with 0; mask to [3] with -9" in said and "last 2 of 18 rows" in said
    lines = (tmp_path / "job/train.txt").read_text().splitlines()
    assert (len(lines), lines[-1]) == (16, "1 1 3 4 2 0 3 0 0 -9")
    report = lockstep.train(tmp_path / "job/job.pbtxt", tmp_path / "out")
    assert (report["steps"], report["eval"]["auc"], report["eval"]["rows"]) == (12, 1, 18)
    # The rate is 0 after the first epoch.
    first, second, third = fetched(tmp_path / "out")["cost"].reshape(3, 4)
    assert list(second) == list(third) != list(first)


DYGRAPH_MODEL = """
import paddle

class DygraphModel:
    def create_model(self, config):
        zeros = paddle.nn.initializer.Constant(0)
        return paddle.nn.Embedding(config["hyper_parameters.table.rows"], 1, weight_attr=zeros)

    def create_optimizer(self, net, config):
        return paddle.optimizer.SGD(0.5, net.parameters())

    def create_metrics(self):
        return [paddle.metric.Auc()], ["auc"]

    def train_forward(self, net, metrics, batch, config):
        label = paddle.to_tensor(batch[0].numpy().astype("float32").reshape(-1, 1))
        score = net(batch[1][0])
        both = paddle.nn.functional.sigmoid(paddle.concat([-score, score], 1))
        metrics[0].update(preds=both.numpy(), labels=label.numpy())
        return paddle.sum((score - label) ** 2) / label.shape[0], metrics, {}
"""
LIST_READER = """
import paddle

class RecDataset(paddle.io.Dataset):
    def __init__(self, files, config):
        self.rows = [list(map(int, line.split(","))) for line in open(files[0])]

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, place):
        return self.rows[place][0], self.rows[place][1:2]
"""


def test_a_dygraph_model_is_exported(lockstep, paddle_python, tmp_path):
    home = paddlerec_model(tmp_path, {"dygraph_model.py": DYGRAPH_MODEL, "reader.py": LIST_READER})
    export(paddle_python, home, tmp_path / "job")
    assert lockstep.train(tmp_path / "job/job.pbtxt", tmp_path / "out")["eval"]["auc"] == 1
    # Half the rows have id 4 and label 1, so each of 12 steps halves that weight's error.
    weights = load_file(tmp_path / "out/model.safetensors")["embedding_0.w_0"].ravel()
    assert list(weights) == [0, 0, 0, 0, 1 - 2**-12]

    branching = DYGRAPH_MODEL.replace("= net(batch[1][0])", "= net(batch[1][0]) if label else 0")
    (home / "dygraph_model.py").write_text(branching)
    said = export(paddle_python, home, tmp_path / "other", status=1)
    assert "dygraph_model.py:17: Python branches on a tensor's value" in said
