"""Sequences in each format, and the commands that look at a job or a model."""

import json
import runpy

import pytest
from processes import model_of
from safetensors.numpy import load_file
from sequence_jobs import COLUMNS, MAX_LENGTH, MODELS, catalogue, make_rows, write_job, write_rows
from servers import ROUTES, Server
from small_jobs import predict
from torch_jobs import key_of

ROWS = make_rows(70, 0, MAX_LENGTH)


def write_parquet(path, rows):
    pyarrow = pytest.importorskip("pyarrow")
    pytest.importorskip("pyarrow.parquet").write_table(pyarrow.Table.from_pylist(rows), path)


def write_json_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def write_multislot(path, rows):
    """A slot's ids are keys as they stand."""

    def slot(name, value):
        values = value if isinstance(value, list) else [value]
        ids = name in ("user", "item", "kind", "items", "kinds")
        return [len(values), *(key_of(str(it)) if ids else it for it in values)]

    lines = [[word for name in COLUMNS for word in slot(name, row[name])] for row in rows]
    path.write_text("".join(" ".join(map(str, line)) + "\n" for line in lines))
    items = [{"item": key_of(str(it["item"]))} for it in catalogue()]
    write_rows(path.with_name("items.csv"), items, ["item"])


SLOTS = " ".join(
    f'slot {{ name: "{name}" {"type: FLOAT" if name in ("weight", "x") else ""} }}'
    for name in COLUMNS
)
FORMATS = {
    "csv": (write_rows, "csv {}"),
    "jsonl": (write_json_lines, "jsonl {}"),
    "parquet": (write_parquet, "parquet {}"),
    "txt": (write_multislot, f"multislot {{ {SLOTS} }}"),
}


def job_in(lockstep, folder, suffix, model, rows):
    if suffix == "parquet" and "parquet: available" not in lockstep("--version").stdout:
        pytest.skip("needs the Parquet module")
    folder.mkdir()
    job, _ = write_job(folder, model, growing=True, lane_rows=[1])
    write, text = FORMATS[suffix]
    write(folder / f"rows.{suffix}", rows)
    job.write_text(job.read_text().replace('"part-*.gz"', f'"rows.{suffix}" {text}'))
    return job


@pytest.mark.parametrize("suffix", ["jsonl", "parquet", "txt"])
@pytest.mark.parametrize("model", ["din", "hstu"])
def test_each_format_gives_the_scores_of_csv(lockstep, tmp_path, model, suffix):
    for name in ("csv", suffix):
        job = job_in(lockstep, tmp_path / name, name, model, ROWS)
        lockstep.train(job, tmp_path / name / "out")
    scores = [
        predict(lockstep, tmp_path / it / "out", tmp_path / it / f"rows.{it}")
        for it in ("csv", suffix)
    ]
    assert scores[1] == pytest.approx(scores[0], abs=1e-5) and scores[0].std() > 1e-3


@pytest.mark.parametrize("suffix", FORMATS)
def test_parallel_sequences_of_unequal_length_are_a_bad_row(lockstep, tmp_path, suffix):
    bad = ROWS[0] | {"items": [1, 2, 3], "kinds": [1, 2], "times": [5, 6, 7]}
    job = job_in(lockstep, tmp_path / "job", suffix, "din", [*ROWS, bad])
    message = lockstep("run", job, "--output", tmp_path / "refused", status=2).stderr
    assert f"rows.{suffix}" in message and '"items" has 3 values and "kinds" has 2' in message
    assert (
        lockstep.train(job, tmp_path / "out", "--set=data.max_bad_rows=1")["rows"]["trained"] == 70
    )


def test_a_missing_value_at_the_end_keeps_its_place(lockstep, host, tmp_path):
    job = job_in(lockstep, tmp_path / "job", "csv", "din", ROWS)
    lockstep.train(job, output := tmp_path / "out")
    lists = [([1, 2, 3], [1, 2, None]), ([4], [None]), ([1, 2, 3], [None, 1, 2])]
    rows = [ROWS[0] | {"items": a, "kinds": b, "times": [5] * len(a)} for a, b in lists]
    write_json_lines(tmp_path / "new.jsonl", rows)
    expected = predict(lockstep, output, tmp_path / "new.jsonl").ravel()
    for row in rows:
        row["kinds"] = ["" if it is None else it for it in row["kinds"]]
    write_rows(tmp_path / "new.csv", rows)
    assert predict(lockstep, output, tmp_path / "new.csv").ravel() == pytest.approx(expected)

    pytest.importorskip("tritonclient")
    columns = {name: [row[name] for row in rows] for name in rows[0]}
    server = Server(host, output)
    names = [it["name"] for it in json.loads(server.ask("GET", "/v2/models/model")[1])["inputs"]]
    for route in ROUTES:
        scores = server.score({name: columns[name] for name in names}, route)[1]
        assert scores.ravel() == pytest.approx(expected, abs=1e-5)

    lockstep("export", output, "--format", "onnx", "--to", tmp_path / "served")
    client = runpy.run_path(tmp_path / "served/client.py")["Model"](tmp_path / "served")
    texts = [row | {"kinds": "|".join(map(str, row["kinds"]))} for row in rows]
    assert client.score(texts).ravel() == pytest.approx(expected, abs=1e-5)
    with pytest.raises(ValueError, match="parallel"):
        client.score([rows[0] | {"kinds": [1]}])


def test_parallel_sequences_have_one_length(lockstep, tmp_path):
    (job := tmp_path / "job.pbtxt").write_text("""
        data { items: "items.csv" sequence { name: "item" max_length: 77 }
               sequence { name: "when" times: true } }
        model { hstu { sequence: "item" times: "when" embedding_dim: 8 } }
    """)
    (tmp_path / "items.csv").write_text("item\na\nb\n")
    (rows := tmp_path / "rows.csv").write_text("item,when\na|b,1|2\n")
    lockstep.train(job, tmp_path / "out", "--train", rows)
    assert len(load_file(tmp_path / "out/model.safetensors")["positions/weight"]) == 77
    message = lockstep("check", job, "--set", "data.sequence[1].max_length=9", status=2)
    assert "Make them equal" in message.stdout + message.stderr
    message = lockstep(
        "check", job, "--train", rows, "--set", 'data.validation="none.csv"', status=2
    )
    assert "none.csv" in message.stdout + message.stderr


def test_a_long_history_counts_by_its_newest_items(lockstep, tmp_path):
    cut = [row | {it: row[it][-MAX_LENGTH:] for it in ("items", "kinds", "times")} for row in ROWS]
    assert cut != ROWS
    for name, rows in [("whole", ROWS), ("cut", cut)]:
        lockstep.train(
            job_in(lockstep, tmp_path / name, "csv", "din", rows), tmp_path / name / "out"
        )
    assert model_of(tmp_path / "whole/out") == model_of(tmp_path / "cut/out")


def test_a_length_over_the_limit_is_refused(lockstep, tmp_path):
    job, _ = write_job(tmp_path, "sasrec", length=16_385, lane_rows=[0])
    message = lockstep("check", job, status=2).stderr
    assert "max_length" in message and "16384" in message.replace(",", "")


@pytest.mark.parametrize("model", MODELS)
def test_the_commands_that_look_at_a_model(lockstep, tmp_path, model):
    job = job_in(lockstep, tmp_path / "job", "csv", model, ROWS)
    rows, output = job.with_name("rows.csv"), tmp_path / "out"
    assert "items" in lockstep("check", job).stdout
    assert "embedding/item" in lockstep("plan", job).stdout
    report = lockstep.train(job, output, "--eval", rows)
    sliced = json.loads(lockstep("eval", output, rows, "--by", "kind").stdout)
    assert {name: sliced[name] for name in report["eval"]} == pytest.approx(report["eval"])
    assert len(sliced["slices"]) == 7
    if "label" in MODELS[model][0]:
        inputs = json.loads(lockstep("importance", output, rows).stdout)["inputs"]
        names = {it["name"] for it in inputs}
        assert names >= {"x", "item", "items"}
        assert ("kinds" not in names) == (model in ("din", "sequence_layers"))
    else:
        assert "needs labels" in lockstep("importance", output, rows, status=2).stderr
    lockstep("report", output, "--to", tmp_path / "report.html")
    assert ("ndcg" in (tmp_path / "report.html").read_text().lower()) == ("mrr" in report["eval"])
