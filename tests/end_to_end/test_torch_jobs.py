"""A module from PyTorch, with the rest of Lockstep."""

import json
import os
import runpy
import shutil
import subprocess
import textwrap

import numpy as np
import pytest
from conftest import ROOT
from processes import model_of
from safetensors.numpy import load_file
from servers import ROUTES, Server
from torch_modules import BATCH_SIZE, ITEMS, make_rows, write_rows
from torch_modules.runs import AS_IN_TORCH, assert_weights_agree, scores_of, settings

ROWS = make_rows()
INPUTS = ["user", "item", "history", "long", "x"]


@pytest.fixture(scope="module")
def folder(lockstep, ask_torch, tmp_path_factory):
    """The job, PyTorch's result, and Lockstep's in out/."""
    folder = tmp_path_factory.mktemp("ranker")
    assert ask_torch("export", "jobs.ranker", folder) is None
    ask_torch("train", "jobs.ranker", folder)
    rows = write_rows(folder / "rows.jsonl", ROWS)
    lockstep.train(folder / "job.pbtxt", folder / "out", "--train", rows, *AS_IN_TORCH)
    return folder


def train(lockstep, folder, output, *more, rows=None, **options):
    arguments = ["--train", rows or folder / "rows.jsonl", *AS_IN_TORCH, *settings(*more)]
    return lockstep.train(folder / "job.pbtxt", output, *arguments, **options)


@pytest.mark.parametrize("placement", ["REPLICATED", "SHARDED", "HOST"])
def test_ranks_and_placements_give_one_result(lockstep, device, folder, tmp_path, placement):
    options = "data.lanes=2", f"strategy.tables={placement}"
    train(lockstep, folder, tmp_path / "one", options[0])
    train(lockstep, folder, tmp_path / "two", *options, ranks=2, device=device)
    shutil.copy(tmp_path / "one/model.safetensors", tmp_path / "last.safetensors")
    assert_weights_agree(tmp_path / "two", tmp_path)


def write_csv(path, rows):
    def cell(value):
        return "|".join(map(str, value)) if isinstance(value, list) else str(value)

    lines = [rows[0].keys(), *(row.values() for row in rows)]
    path.write_text("".join(",".join(map(cell, line)) + "\n" for line in lines))


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_each_format_trains_alike(lockstep, folder, tmp_path, suffix):
    rows = tmp_path / f"rows.{suffix}"
    if suffix == "csv":
        write_csv(rows, ROWS)
    elif "parquet: available" not in lockstep("--version").stdout:
        pytest.skip("needs the Parquet module")
    else:
        table = pytest.importorskip("pyarrow").Table.from_pylist(ROWS)
        pytest.importorskip("pyarrow.parquet").write_table(table, rows)
    train(lockstep, folder, tmp_path / "out", rows=rows)
    assert_weights_agree(tmp_path / "out", folder)


def test_importance_is_of_the_inputs_alone(lockstep, folder):
    result = json.loads(lockstep("importance", folder / "out", folder / "rows.jsonl").stdout)
    assert sorted(it["name"] for it in result["inputs"]) == sorted(INPUTS)


def test_metrics_take_the_sigmoid_of_logits(lockstep, folder):
    logits = scores_of(lockstep, folder / "out", ROWS)[:, 0]
    signs = np.array([2 * row["click"] - 1 for row in ROWS])
    metrics = json.loads(lockstep("eval", folder / "out", folder / "rows.jsonl").stdout)
    assert metrics["logloss"] == pytest.approx(np.logaddexp(0, -signs * logits).mean(), rel=1e-5)


def test_a_resumed_job_ends_with_the_same_bytes(lockstep, device, folder, tmp_path):
    for output, epochs in [("whole", 2), ("parts", 1), ("parts", 2)]:
        train(lockstep, folder, tmp_path / output, f"epochs={epochs}", device=device)
    assert model_of(tmp_path / "parts") == model_of(tmp_path / "whole")


def test_the_guide_s_example_works(lockstep, torch_python, site, tmp_path):
    guide = (ROOT / "docs/from-pytorch.md").read_text().split("```python\n")[1].split("```")[0]
    rows = [row | {"clicked": row["click"]} for row in ROWS]
    check = """
        padded = [it + [0] * (20 - len(it)) for it in frame["history"]]
        batch = {name: torch.tensor(frame[name].tolist()) for name in ("item", "price")}
        batch["history"] = torch.tensor(padded)
        assert abs(module(batch).sigmoid().detach().numpy() - scores).max() < 1e-5
        assert model.report["train"]["rows"] == len(frame)

        labels = torch.tensor(frame["clicked"].tolist()).float()
        trained = F.binary_cross_entropy_with_logits(module(batch), labels)
        module.load_state_dict(safetensors.torch.load_file("job/params.safetensors"))
        assert trained < F.binary_cross_entropy_with_logits(module(batch), labels)
    """
    if "parquet: available" not in lockstep("--version").stdout:
        pytest.skip("needs the Parquet module")
    write_rows(tmp_path / "rows.jsonl", rows)
    start = "import pandas, torch\ntorch.manual_seed(0)\n"
    start += "frame = pandas.read_json('rows.jsonl', lines=True)\n"
    (tmp_path / "guide.py").write_text(start + guide + textwrap.dedent(check))
    environment = os.environ | {"PYTHONPATH": str(site), "CUDA_VISIBLE_DEVICES": ""}
    subprocess.run(
        [torch_python, "guide.py"], cwd=tmp_path, env=environment, check=True, timeout=300
    )


def test_a_table_can_grow(lockstep, device, folder, tmp_path):
    rows = [row | {"user": row["user"] * 10**17 + 1} for row in ROWS]
    path, output = write_rows(tmp_path / "rows.jsonl", rows), tmp_path / "out"
    train(lockstep, folder, output, 'torch.growing_table="users.weight"', rows=path, device=device)
    keys = load_file(output / "model.safetensors")["users.weight/keys"]
    assert set(keys.tolist()) == {row["user"] for row in rows}
    assert (
        len(np.unique(scores_of(lockstep, output, [rows[0] | {"user": int(it)} for it in keys])))
        == 20
    )


def test_an_embedding_that_cannot_grow_is_refused_with_the_reason(lockstep, ask_torch, tmp_path):
    assert ask_torch("export", "jobs.tied", tmp_path) is None
    for name, words in [
        ("items", '"items.weight" cannot grow, since the module uses it whole'),
        ("users", '"users.weight" cannot grow, since the loss does not look it up'),
        ("other", "the module has no table"),
    ]:
        growing = settings(f'torch.growing_table="{name}.weight"')
        assert words in lockstep("plan", tmp_path / "job.pbtxt", *growing, status=2).stderr


def test_a_preset_s_setting_is_refused_without_advice_on_presets(lockstep, folder):
    message = lockstep("plan", folder / "job.pbtxt", "--set", "model.dropout=0.1", status=2).stderr
    assert "model: is for presets, and cannot be used with `torch`" in message
    assert len(message.splitlines()) == 1


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"item": ITEMS}, 'column "item"'),
        ({"user": -1}, 'column "user"'),
        ({"user": "ann"}, 'column "user"'),
        ({"user": None}, "is missing"),
        ({"history": [1] * 7}, "keep_last"),
    ],
)
def test_what_the_module_could_not_take_is_a_bad_row(lockstep, folder, tmp_path, change, words):
    rows = write_rows(tmp_path / "rows.jsonl", [ROWS[0], ROWS[1] | change])
    message = lockstep("predict", folder / "out", rows, "--device", "cpu", status=2).stderr
    assert "rows.jsonl:2" in message and words in message


def test_lists_are_fitted_as_the_job_says(lockstep, ask_torch, folder, tmp_path):
    train(
        lockstep,
        folder,
        output := tmp_path / "out",
        'torch.list={ name: "history" keep_last: true }',
    )
    theirs = ask_torch(
        "score",
        "jobs.ranker",
        output / "model.safetensors",
        [ROWS[0] | {"history": [3, 4, 5, 6, 7, 8]}],
    )
    ours = scores_of(lockstep, output, [ROWS[0] | {"history": list(range(1, 9))}])
    np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_the_server_gives_the_scores_of_predict(lockstep, device, host, folder):
    pytest.importorskip("tritonclient")
    rows = ROWS[:BATCH_SIZE]
    server, expected = (
        Server(host, folder / "out", device=device),
        scores_of(lockstep, folder / "out", rows),
    )
    for route in ROUTES:
        _, scores = server.score({name: [row[name] for row in rows] for name in INPUTS}, route)
        np.testing.assert_allclose(scores, expected, atol=1e-5)


@pytest.mark.parametrize(
    "name", ["jobs.ranker", "ops.long_attention", "ops.convolutions", "rechub.din"]
)
def test_an_export_gives_the_scores_of_predict(lockstep, ask_torch, tmp_path, name):
    pytest.importorskip("onnxruntime")
    ask_torch("export", name, tmp_path)
    output, rows = tmp_path / "out", ROWS[:BATCH_SIZE]
    train(lockstep, tmp_path, output, rows=write_rows(tmp_path / "rows.jsonl", rows))
    lockstep("export", output, "--format", "onnx", "--to", tmp_path / "served")
    model = runpy.run_path(tmp_path / "served/client.py")["Model"](tmp_path / "served")
    np.testing.assert_allclose(model.score(rows), scores_of(lockstep, output, rows), atol=1e-5)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda text: text[: len(text) // 2], "graph.json"),
        (lambda text: text.replace('"format":1', '"format":2'), "upgrade"),
        (lambda text: text + " " * (8 << 20), "8 MiB"),
    ],
)
def test_a_bad_graph_file_is_named(lockstep, folder, tmp_path, change, words):
    for name in ("job.pbtxt", "params.safetensors"):
        shutil.copy(folder / name, tmp_path)
    (tmp_path / "graph.json").write_text(change((folder / "graph.json").read_text()))
    assert words in lockstep("plan", tmp_path / "job.pbtxt", status=2).stderr
