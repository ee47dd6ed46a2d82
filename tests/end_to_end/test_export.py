"""ONNX Runtime and real Paddle serve exports, through the example client, as `predict` does. So
does `lockstep serve` the models themselves."""

import contextlib
import gzip
import io
import json
import runpy
import shutil
import subprocess
import sys
from datetime import datetime, timedelta

import numpy as np
import pytest
import sequence_jobs
from processes import Host
from safetensors.numpy import save_file
from servers import ROUTES, Server
from small_jobs import tensors_of
from torch_jobs import FUNNEL, MODELS, ONE_LABEL, OTHER_MODELS, THREE_LABELS, job_text, write_rows

TOLERANCE = 1e-5
OPTIMIZER = "optimizer { adam { learning_rate: 0.03 } }"
# A client that waits for folders and files, since Paddle is slow to load.
SERVER = """
import runpy, sys, traceback
for line in sys.stdin:
    folder, rows = line.rstrip("\\n").split("\\t")
    try:
        runpy.run_path(f"{folder}/client.py")["main"]([rows])
    except Exception:
        traceback.print_exc()
    print("end", flush=True)
"""


def table_of(text):
    return np.loadtxt(io.StringIO(text), ndmin=2)


class Runtime:
    """Exports a model in one format, and has that format's real runtime score a file with it."""

    def __init__(self, lockstep, name, python, server):
        self.lockstep, self.name, self.python, self.server = lockstep, name, python, server

    def export(self, model, folder, *options):
        self.lockstep("export", model, "--format", self.name, "--to", folder, *options)
        if self.name == "onnx":
            onnx = pytest.importorskip("onnx")
            onnx.checker.check_model(folder / "model.onnx", full_check=True)
            model = onnx.load(folder / "model.onnx", load_external_data=False)
            assert model.ir_version == onnx.helper.find_min_ir_version_for(model.opset_import)

    def scores(self, folder, rows):
        print(folder, rows, sep="\t", file=self.server.stdin, flush=True)
        lines = []
        while (line := self.server.stdout.readline()) != "end\n":
            assert line, "the client died, or took too long"
            lines.append(line)
        assert lines, "the client failed"
        return table_of("".join(lines))

    def check(self, model, rows, folder, *options):
        self.export(model, folder, *options)
        predicted = self.lockstep("predict", model, rows, "--device", "cpu", *options)
        expected = table_of(predicted.stdout)
        assert expected.std(axis=0).max() > 100 * TOLERANCE
        served = self.scores(folder, rows)
        assert served.shape == expected.shape
        print(f"largest difference: {np.abs(served - expected).max():.2g}")
        np.testing.assert_allclose(served, expected, rtol=0, atol=TOLERANCE)


class Served:
    """Sends a file's raw values to `lockstep serve`, by every route."""

    def __init__(self, lockstep):
        self.lockstep = lockstep

    def check(self, model, rows, folder, *options):
        # Only for its reader of files.
        self.lockstep("export", model, "--format", "onnx", "--to", folder, *options)
        files = json.loads((folder / "inputs.json").read_text())["files"]
        raw = list(runpy.run_path(folder / "client.py")["read_rows"](files, rows))
        predicted = self.lockstep("predict", model, rows, "--device", "cpu", *options)
        expected = table_of(predicted.stdout)
        assert expected.std(axis=0).max() > 100 * TOLERANCE
        (folder / "host").mkdir()
        with contextlib.closing(Host(self.lockstep, folder / "host")) as host:
            server = Server(host, model, *options)
            names = [
                it["name"] for it in json.loads(server.ask("GET", "/v2/models/model")[1])["inputs"]
            ]
            columns = {name: [row[name] for row in raw] for name in names}
            for route in ROUTES:
                served = server.score(columns, route)[1]
                np.testing.assert_allclose(served, expected, rtol=0, atol=TOLERANCE, err_msg=route)


also_served = pytest.mark.parametrize("runtime", ["onnx", "paddle", "serve"], indirect=True)


@pytest.fixture(scope="module", params=["onnx", "paddle"])
def runtime(request, lockstep):
    if request.param == "serve":
        yield Served(lockstep)
        return
    python = sys.executable
    if request.param == "paddle":
        python = request.getfixturevalue("paddle_python")
    else:
        pytest.importorskip("onnxruntime")
    # It ends with its input. Paddle's handler of other signals can deadlock.
    command = ["timeout", "--signal=KILL", "900", python, "-B", "-c", SERVER]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as peer:
        yield Runtime(lockstep, request.param, python, peer)


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    """A whole batch of the client's, and then one row."""
    path = tmp_path_factory.mktemp("rows") / "rows.csv"
    write_rows(path, 257)
    return path


@pytest.fixture(scope="module")
def trained(lockstep, tmp_path_factory):
    """Gives the output folder of a job's text. Each is trained once."""
    outputs = {}

    def train(text):
        if text not in outputs:
            folder = tmp_path_factory.mktemp("trained")
            (folder / "job.pbtxt").write_text(f"{text} {OPTIMIZER} epochs: 2")
            lockstep.train(folder / "job.pbtxt", folder / "out")
            outputs[text] = folder / "out"
        return outputs[text]

    return train


@also_served
@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("labels", [ONE_LABEL, THREE_LABELS], ids=["one_label", "three_labels"])
def test_model(runtime, trained, rows, model, labels, tmp_path):
    text = job_text(rows, model, labels, data='weight: "weight"', dropout=0.1)
    runtime.check(trained(text), rows, tmp_path)


@also_served
@pytest.mark.parametrize("model", OTHER_MODELS)
def test_other_model(runtime, trained, rows, model, tmp_path):
    runtime.check(trained(job_text(rows, model, FUNNEL)), rows, tmp_path)


@also_served
@pytest.mark.parametrize("growing", [False, True], ids=["fixed", "growing"])
@pytest.mark.parametrize("model", sequence_jobs.MODELS)
def test_sequence_model(runtime, model, growing, tmp_path_factory, tmp_path):
    folder = tmp_path_factory.getbasetemp() / f"{model}-{growing}"
    if not folder.exists():
        folder.mkdir()
        job, _ = sequence_jobs.write_job(folder, model, growing=growing, lane_rows=[80])
        runtime.lockstep.train(job, folder / "out")
    rows = sequence_jobs.make_rows(257, 5, sequence_jobs.MAX_LENGTH)
    rows[0]["items"][:1] = ["unknown"] * len(rows[0]["items"][:1])
    path = sequence_jobs.write_rows(tmp_path / "rows.csv", rows)
    runtime.check(folder / "out", path, tmp_path / "served")
    if model in ("sasrec", "two_tower") and not isinstance(runtime, Served):
        runtime.check(folder / "out", path, tmp_path / "users", "--layer", "user")
        path.write_text("items,item,kind\n" + "".join(f"{n},{n},{n % 7}\n" for n in range(30)))
        runtime.check(folder / "out", path, tmp_path / "items", "--layer", "item")


@also_served
def test_times_interpolation_json_lines_and_folders(runtime, trained, tmp_path):
    random = np.random.default_rng(2)
    lines = []
    for _ in range(300):
        time = datetime(2024, 1, 1) + timedelta(seconds=int(random.integers(10**8)))
        row = {"y": int(random.random() < time.hour / 24), "iso": f"{time}+02:00"}
        row |= {"day": f"{time:%d/%m/%Y}", "ms": 10**12 + int(random.integers(10**11))}
        row |= {"user": {"age": round(random.lognormal(3), 1)}, "tags": ["a", str(time.day)]}
        lines.append(
            json.dumps({k: v for k, v in row.items() if k == "y" or random.random() > 0.1})
        )
    path = tmp_path / "city=S%C3%A3o/rows.jsonl"
    path.parent.mkdir()
    path.write_text("\n".join(lines))
    job = f"""data {{
        train: "{path}" jsonl {{}} label {{ name: "y" }} batch_size: 16
        sparse {{ name: "city" }} sparse {{ name: "tags" multi_valued: true rows: 97 }}
        time {{ name: "iso" part: [HOUR, WEEKDAY, DAY, MONTH] }}
        time {{ name: "day" format: "%d/%m/%Y" part: WEEKDAY }}
        time {{ name: "ms" unit: MILLISECONDS }} dense {{ name: "ms" standardize: true }}
        bucket {{ name: ["user.age", "iso"] count: 22 interpolate: true }}
        cross {{ name: ["user.age_bucket", "iso_hour"] rows: 101 }}
      }} model {{ deepfm {{}} }}"""
    runtime.check(trained(job), path, tmp_path / "served")


def test_the_client_is_a_command(runtime, trained, rows, tmp_path):
    runtime.export(trained(job_text(rows, "mmoe", THREE_LABELS)), tmp_path)
    command = [runtime.python, "-B", tmp_path / "client.py", rows]
    printed = subprocess.run(command, capture_output=True, text=True, check=True, timeout=300)
    assert np.array_equal(table_of(printed.stdout), runtime.scores(tmp_path, rows))
    description = json.loads((tmp_path / "inputs.json").read_text())
    assert [(label["name"], label["score"]) for label in description["output"]["labels"]] == [
        ("click", "probability"),
        ("spend", "value"),
        ("buy", "probability"),
    ]


def test_the_client_takes_python_values(lockstep, trained, rows, tmp_path):
    pytest.importorskip("onnxruntime")
    model = trained(job_text(rows, "mmoe", THREE_LABELS))
    lockstep("export", model, "--format", "onnx", "--to", tmp_path)
    row = {"x0": 1.5, "x1": None, "x2": True, "a": 3, "b": 4.0, "c": None, "tags": [7, "9", None]}
    (tmp_path / "row.csv").write_text("x0,x1,x2,a,b,c,tags\n1.5,,1,3,4,,7|9\n")
    expected = table_of(lockstep("predict", model, tmp_path / "row.csv", "--device", "cpu").stdout)
    served = runpy.run_path(tmp_path / "client.py")["Model"](tmp_path)
    np.testing.assert_allclose(served.score([row]), expected, rtol=0, atol=TOLERANCE)
    for tags in [(7, 9), np.array([7, 9])]:
        scores = served.score([row | {"tags": tags}])
        np.testing.assert_allclose(scores, expected, rtol=0, atol=TOLERANCE)
    with pytest.raises(KeyError, match="x1"):
        served.score([{"x0": 1}])


def test_the_client_reads_rows_without_labels_and_logarithms_that_are_close(
    runtime, trained, tmp_path
):
    rows = [f"{i % 2},{1767225600 + 128 * (i % 50)},ad{i % 7},unused\n" for i in range(300)]
    (tmp_path / "rows.csv").write_text("".join(rows))
    (tmp_path / "new.csv").write_text("".join(row[2:] for row in rows))
    model = trained(f"""
        data {{
          train: "{tmp_path}/rows.csv" csv {{ columns: ["y", "time", "ad", "id"] }}
          label {{ name: "y" }} sparse {{ name: "ad" rows: 99 }}
          dense {{ name: "time" transform: LOG1P standardize: true }}
        }}
        model {{ dnn {{}} }}""")
    runtime.check(model, tmp_path / "new.csv", tmp_path / "served")


@pytest.mark.parametrize(
    ("kind", "name", "text"),
    [
        ("onnx", "inputs.json", '{"my": "inputs"}'),
        ("onnx", "inputs.json", "[1, 2]"),
        ("onnx", "model.onnx", "mine"),
        ("onnx", "model.onnx.data", "mine"),
        ("paddle", "model.pdmodel", "mine"),
        ("paddle", "model.pdiparams", "mine"),
    ],
)
def test_an_export_replaces_only_an_export(lockstep, trained, rows, tmp_path, kind, name, text):
    (tmp_path / name).write_text(text)
    model = trained(job_text(rows, "mmoe", THREE_LABELS))
    refused = lockstep("export", model, "--format", kind, "--to", tmp_path, status=2)
    assert f"{name} is not from an export" in refused.stderr
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {name: text}


def test_an_export_in_one_format_vouches_for_no_other(lockstep, trained, rows, tmp_path):
    export = ["export", trained(job_text(rows, "mmoe", THREE_LABELS)), "--to", tmp_path]
    lockstep(*export, "--format", "onnx")
    (tmp_path / "model.pdmodel").write_text("mine")
    assert "model.pdmodel is not" in lockstep(*export, "--format", "paddle", status=2).stderr


def test_a_file_of_one_column_has_a_score_for_each_row(runtime, trained, tmp_path):
    (tmp_path / "rows.csv").write_text("y,city\n" + "1,New York\n0,New Delhi\n1,\n" * 40)
    (tmp_path / "new.csv").write_text('city\nNew York\n""\n\nNew Delhi\n')
    model = trained(f"""
        data {{ train: "{tmp_path}/rows.csv" label {{ name: "y" }} sparse {{ name: "city" }} }}
        model {{ linear {{}} }}""")
    runtime.check(model, tmp_path / "new.csv", tmp_path / "served")
    assert len(runtime.scores(tmp_path / "served", tmp_path / "new.csv")) == 3


def test_an_export_that_was_cut_short_can_be_repeated(lockstep, trained, rows, tmp_path):
    export = ["export", trained(job_text(rows, "mmoe", THREE_LABELS)), "--format", "paddle"]
    lockstep(*export, "--to", tmp_path)
    whole = sorted(tmp_path.iterdir())
    (tmp_path / "model.pdmodel").unlink()
    (tmp_path / "model.pdmodel").mkdir()
    assert lockstep(*export, "--to", tmp_path, status=None).returncode in (2, 3)
    assert not (tmp_path / "inputs.json").exists()
    (tmp_path / "model.pdmodel").rmdir()
    lockstep(*export, "--to", tmp_path)
    assert sorted(tmp_path.iterdir()) == whole


@pytest.mark.parametrize(
    ("settings", "text"),
    [
        ("", "y\1note\1tags\n{y}\1n{i}\1t{i}\n"),
        ("", "y;note;tags\n" r"""{y};n;["\u00e9{i}", "a\", b", 'it\'s', 'c\\', '\q']""" "\n"),
        ("", "y,note,tags\n{y},n,[ {i}. nan True]\n"),
        ("", 'y,note,tags\n{y},"n\n\n{i}",t{i}\n\n'),
        ("", "y;note;tags\n{y};n{i};['t{i}', 'a, b|c']\n{y};n;['t{i}' 'u']\n{y};n;[{i} 7]\n"),
        ("quotes: false", 'y,note,tags\n{y},"n{i},t{i}"\n'),
    ],
)
def test_the_client_splits_rows_as_lockstep_does(runtime, trained, tmp_path, settings, text):
    header, _, lines = text.partition("\n")
    path = tmp_path / "rows.csv"
    path.write_text(header + "\n" + "".join(lines.format(y=i % 2, i=i % 6) for i in range(120)))
    model = trained(f"""
        data {{
          train: "{path}" csv {{ {settings} }} label {{ name: "y" }} batch_size: 20
          sparse {{ name: "note" rows: 997 }} sparse {{ name: "tags" rows: 997 multi_valued: true }}
        }}
        model {{ dnn {{}} }}""")
    runtime.check(model, path, tmp_path / "served")


@pytest.mark.parametrize(("weight", "opening"), [("", ""), ('weight: "weight"', "-1:2 ")])
def test_the_client_keeps_a_libsvm_line_s_first_feature(
    runtime, trained, weight, opening, tmp_path
):
    train, new = tmp_path / "train.txt", tmp_path / "new.txt"
    train.write_text("1 3:1 7:1\n0 4:1 7:1\n" * 50)
    new.write_text(f"# new rows\n{opening}3:1 7:1 # 4:1\n{opening}4:1 7:1\n")
    data = f'train: "{train}" libsvm {{}} sparse {{ rows: 13 }} {weight}'
    runtime.check(trained(f"data {{ {data} }} model {{ linear {{}} }}"), new, tmp_path / "served")


def test_an_edited_client_is_kept(lockstep, trained, rows, tmp_path):
    (tmp_path / "client.py").write_text("mine")
    model = trained(job_text(rows, "mmoe", THREE_LABELS))
    assert "was kept" in lockstep("export", model, "--format", "onnx", "--to", tmp_path).stderr
    assert (tmp_path / "client.py").read_text() == "mine"


def test_paddles_executor_loads_it_too(lockstep, trained, rows, paddle_python, tmp_path):
    model = trained(job_text(rows, "layers", THREE_LABELS))
    lockstep("export", model, "--format", "paddle", "--to", tmp_path)
    script = """if True:
        import sys, client, json, numpy, paddle
        paddle.enable_static()
        executor = paddle.static.Executor(paddle.CPUPlace())
        program, _, scores = paddle.static.load_inference_model("./model", executor)
        description = json.load(open("inputs.json"))
        rows = list(client.read_rows(description["files"], sys.argv[1]))
        feed = {spec["name"]: client.input_of(spec, rows) for spec in description["inputs"]}
        numpy.save("scores", executor.run(program, feed, scores)[0])
    """
    subprocess.run([paddle_python, "-c", script, rows], cwd=tmp_path, check=True, timeout=300)
    expected = table_of(lockstep("predict", model, rows, "--device", "cpu").stdout)
    np.testing.assert_allclose(np.load(tmp_path / "scores.npy"), expected, rtol=0, atol=TOLERANCE)


def untidy_rows(path, seed):
    """Each seed has some categories of its own."""
    random = np.random.default_rng(seed)
    cities = ["Zürich", "Zu\u0308rich", " Paris ", '"a;b"', "NA", "", "39.0", "39", "Yes", "1"]
    cities += ["New York", "New\xa0York"]
    lines = ["y;price;pair;städte;tags;terms;items;counts"]
    for _ in range(200):
        tags = random.choice(["u", "v", " w", "null", f"t{seed}"], random.integers(4))
        cells = [
            random.integers(2),
            random.choice(["", "?", "true", "2.5", *random.normal(0, 9, 4).round(1)]),
            random.choice(["", "1.5|2", "0|-1", "[3|0.25]"]),
            random.choice([*cities, f"c{seed}", f"c{random.integers(100)}"]),
            random.choice(["{}", "[{}]"]).format(",".join(tags)),
            "|".join(random.choice(["p:0.5", "q", "r:s:-1", f"s{seed}:2"], random.integers(3))),
            "|".join(tags),
            "|".join(map(str, random.integers(3, size=len(tags) * (list(tags) != ["null"])))),
        ]
        lines.append(";".join(map(str, cells)))
    path.write_text("\n".join(lines) + "\n")
    return path


@also_served
@pytest.mark.parametrize("size", ["rows: 97", ""], ids=["hashed", "growing"])
def test_transforms_and_unseen_categories(runtime, trained, tmp_path_factory, tmp_path, size):
    model = trained(f"""
        data {{
          train: "{untidy_rows(tmp_path_factory.getbasetemp() / "untidy.csv", 1)}"
          label {{ name: "y" }}
          dense {{ name: "price" transform: LOG1P standardize: true }}
          dense {{ name: "pair" width: 2 standardize: true }}
          sparse {{ name: "städte" {size} }}
          sparse {{ name: "tags" separator: "," {size} }}
          sparse {{ name: "terms" weighted: true {size} }}
          sparse {{ name: "items" weights: "counts" rows: 13 }}
          bucket {{ name: "price" boundaries: [-3, 1, 2.5] }}
          cross {{ name: ["städte", "price_bucket"] {size} }}
          cross {{ name: ["terms", "tags"] {size} }}
          batch_size: 50
        }}
        model {{ deepfm {{ embedding_dim: 3 hidden: 8 }} }}
    """)
    runtime.check(model, untidy_rows(tmp_path / "new.csv", 2), tmp_path / "served")


SLOT_FIELDS = 'label { name: "y" } dense { name: "x" width: 2 } sparse { name: "ids" rows: 13 }'
SLOT_LIST = 'slot { name: "y" } slot { name: "x" type: FLOAT } slot { name: "ids" }'
# The job's `data`, and a line from a label, two numbers and some ids.
FORMATS = {
    "multislot": (
        f"multislot {{ {SLOT_LIST} feed: IN_MEMORY parse_ins_id: true }} {SLOT_FIELDS}",
        lambda y, x, ids: " ".join(map(str, [1, "row", 1, y, 2, *x, len(ids), *ids])),
    ),
    "value_slot": (
        f"value_slot {{}} {SLOT_FIELDS}",
        lambda y, x, ids: " ".join([f"{y}:y", *(f"{i}:IDS" for i in ids), *(f"{v}:x" for v in x)]),
    ),
    "libsvm": (
        "libsvm {} sparse { rows: 13 }",
        lambda y, x, ids: " ".join([str(y), *(f"{i}:{x[0]}" for i in ids)]),
    ),
    "criteo": (
        "criteo {} dense { transform: LOG1P } sparse { rows: 13 }",
        lambda y, x, ids: "\t".join(map(str, [y, *x, *[""] * 11, *(ids + [""] * 26)[:26]])),
    ),
}


@also_served
@pytest.mark.parametrize("name", FORMATS)
def test_format(runtime, trained, tmp_path_factory, tmp_path, name):
    data, line = FORMATS[name]
    random = np.random.default_rng(1)
    path = tmp_path_factory.getbasetemp() / f"{name}.txt"
    with open(path, "w") as file:
        for label in random.integers(2, size=100):
            ids = [[0, 3, 20, 2**64 - 1][i] for i in random.integers(4, size=random.integers(4))]
            print(line(label, random.normal(size=2).round(2), ids), file=file)
    model = trained(f'data {{ train: "{path}" {data} batch_size: 25 }} model {{ dnn {{}} }}')
    runtime.check(model, path, tmp_path)


def test_growing_tables_of_any_size(runtime, tmp_path):
    """The search finds the first and the last key, on both sides of 2^63, and no key between."""
    all_keys = [1, 5, 2**63 - 1, 2**63, 2**63 + 7, 2**64 - 2, 9]
    asked = [*all_keys, 0, 2, 2**63 + 1, 2**64 - 1]
    (tmp_path / "rows").write_text("".join(f"1 0 1 {key}\n" for key in asked))
    (tmp_path / "job.pbtxt").write_text("""
        data {
          multislot { slot { name: ["y", "id"] } }
          label { name: "y" numeric: true }
          sparse { name: "id" }
        }
        model { layer { name: "e" embedding { dim: 1 pooling: MEAN } } }
    """)
    for keys in (sorted(all_keys[:count]) for count in range(len(all_keys) + 1)):
        rows = 1 + np.arange(len(keys), dtype="f4")[:, None]
        bits = np.array(keys, "u8").view("i8")
        save_file({"e/id": rows, "e/id/keys": bits}, tmp_path / "model.safetensors")
        runtime.export(tmp_path, tmp_path / "served")
        served = runtime.scores(tmp_path / "served", tmp_path / "rows")
        assert served[:, 0].tolist() == [1 + keys.index(k) if k in keys else 0 for k in asked]
    (tmp_path / "rows").write_text("1 0 2 1 9\n1 0 0\n1 0 3 5 2 5\n")
    runtime.check(tmp_path, tmp_path / "rows", tmp_path / "served")


def test_a_table_over_2_gb(runtime, tmp_path):
    """The table is a hole in its file, but for its ends."""
    table_rows, width = 2**23 + 10, 64
    rows = tmp_path / "rows"
    rows.write_text(f"1 0 1 0\n1 1 1 {table_rows - 1}\n1 0 1 77\n")
    (tmp_path / "job.pbtxt").write_text(f"""
        data {{
          multislot {{ slot {{ name: ["y", "id"] }} }}
          label {{ name: "y" }}
          sparse {{ name: "id" rows: {table_rows} }}
        }}
        model {{
          layer {{ name: "e" embedding {{ dim: {width} }} }}
          layer {{ linear {{ width: 1 }} }}
        }}
    """)
    ends = np.random.default_rng(1).normal(size=(2, width)).astype("<f4")
    layer = {"linear1/weight": np.full((width, 1), 0.1, "f4"), "linear1/bias": np.zeros(1, "f4")}
    write_sparse_safetensors(tmp_path / "model.safetensors", layer, "e/id", table_rows, ends)
    try:
        runtime.lockstep("export", tmp_path, "--format", runtime.name, "--to", tmp_path / "served")
        served = runtime.scores(tmp_path / "served", rows)
    finally:
        shutil.rmtree(tmp_path / "served", ignore_errors=True)
    logits = np.append(0.1 * ends.sum(axis=1), 0)
    np.testing.assert_allclose(served[:, 0], 1 / (1 + np.exp(-logits)), rtol=0, atol=TOLERANCE)


def write_sparse_safetensors(path, small, name, rows, ends):
    header, offset = {}, 0
    shapes = {key: tensor.shape for key, tensor in small.items()} | {name: (rows, ends.shape[1])}
    for key, shape in shapes.items():
        end = offset + 4 * int(np.prod(shape))
        header[key] = {"dtype": "F32", "shape": shape, "data_offsets": [offset, end]}
        offset = end
    text = json.dumps(header).encode()
    with open(path, "wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        file.writelines(tensor.tobytes() for tensor in [*small.values(), ends[0]])
        file.seek((rows - 2) * ends[0].nbytes, io.SEEK_CUR)
        file.write(ends[1].tobytes())


PADDLE_MODELS = ["dnn", "wide_deep", "deepfm", "dcn", "dcn_v2", "dlrm", "slot_dnn", "mmoe", "ple"]
PADDLE_MODELS += ["esmm", "word2vec", "dssm", "ncf", "sequence_model"]


@also_served
@pytest.mark.parametrize("name", PADDLE_MODELS)
def test_imported_program(runtime, paddle_cases, tmp_path, name):
    case = paddle_cases / "trained" / name
    (tmp_path / "rows").write_bytes(gzip.decompress((case / "predict.gz").read_bytes()))
    runtime.check(case / "job.pbtxt", tmp_path / "rows", tmp_path / "served")


@also_served
def test_a_parameter_servers_table(runtime, paddle_cases, data_dir, tmp_path):
    """PaddleRec's slot_dnn, on its sample of raw 64-bit ids in 408 slots."""
    program = paddle_cases / "trained/click_model/slot_dnn"
    sample = data_dir / "paddle/slot-dnn-sample/demo_10"
    (tmp_path / "job.pbtxt").write_text(f"""
        paddle {{ main_program: "{program}/main.pb" startup_program: "{program}/startup.pb" }}
        data {{ train: "{sample}" batch_size: 2 value_slot {{ ones: "show" }} }}
        epochs: 2
    """)
    runtime.lockstep.train(tmp_path / "job.pbtxt", tmp_path / "out")
    runtime.check(tmp_path / "out", sample, tmp_path / "served")


LIST_RESULTS = """
import json, sys, paddle
paddle.enable_static()
ops = paddle.static.Program.parse_from_string(open(sys.argv[1], "rb").read()).global_block().ops
weighed = [op for op in ops if op.type == "elementwise_mul" and op.input("Y")[0].endswith(".out")]
print(json.dumps({op.input("Y")[0].removesuffix(".out"): op.input("X")[0] for op in weighed}))
"""
ACROSS_ROWS = ["row_count", "mean_of_rows", "sum_of_rows", "mean_old", "squared_l2_norm", "l1_norm"]


def test_every_imported_operator(runtime, paddle_cases, paddle_python, tmp_path):
    """The scores are the results of all the operators that the importer's tests cover."""
    case = paddle_cases / "first_step/operators"
    command = [paddle_python, "-c", LIST_RESULTS, case / "main.pb"]
    results = json.loads(subprocess.check_output(command, timeout=300))
    assert len(results) > 50
    for name in ACROSS_ROWS:
        options = ["--to", tmp_path, "--set", f"paddle.scores={results.pop(name)}"]
        refusal = runtime.lockstep(
            "export", case / "job.pbtxt", "--format", runtime.name, *options, status=2
        )
        assert "depend on the other rows" in refusal.stderr
    (tmp_path / "rows").write_bytes(gzip.decompress((case / "train.gz").read_bytes()))
    option = ["--set", f"paddle.scores={list(results.values())}"]
    runtime.check(case / "job.pbtxt", tmp_path / "rows", tmp_path / "served", *option)


LAYERS_ACROSS_ROWS = ["size", "merged_mean", "selected_mean", "halves_of_the_batch"]
LAYERS_ACROSS_ROWS += ["einsum_over_rows", "accuracy"]


def test_every_imported_layer(runtime, paddle_cases, paddle_python, tmp_path):
    case = paddle_cases / "first_step/layers"
    command = [paddle_python, "-c", LIST_RESULTS, case / "main.pb"]
    results = json.loads(subprocess.check_output(command, timeout=300))
    options = ["--to", tmp_path, "--set", f"paddle.scores={results.pop('ids_of_floats')}"]
    refusal = runtime.lockstep(
        "export", case / "job.pbtxt", "--format", runtime.name, *options, status=2
    )
    assert 'cannot say how "floats" becomes ids' in refusal.stderr
    scores = [result for name, result in results.items() if name not in LAYERS_ACROSS_ROWS]
    assert len(scores) > 50
    (tmp_path / "rows").write_bytes(gzip.decompress((case / "train.gz").read_bytes()))
    option = ["--set", f"paddle.scores={scores}"]
    runtime.check(case / "job.pbtxt", tmp_path / "rows", tmp_path / "served", *option)


def test_refusals(lockstep, trained, rows, tmp_path):
    def refusal(model, to, format_name="onnx"):
        return lockstep("export", model, "--format", format_name, "--to", to, status=2).stderr

    model = tmp_path / "model"
    shutil.copytree(trained(job_text(rows, "mmoe", THREE_LABELS)), model)
    assert "holds no model.safetensors" in refusal(tmp_path, tmp_path / "served")
    assert "no Paddle program" in refusal(model, tmp_path / "served", "paddle-params")
    assert "cannot make the folder" in refusal(model, rows / "served")
    tensors = tensors_of(model)
    save_file(tensors | {"embedding/b": tensors["embedding/b"][:-1]}, model / "model.safetensors")
    assert '"embedding/b" is f32[40,4]' in refusal(model, tmp_path / "served")
    assert not (tmp_path / "served").exists()
