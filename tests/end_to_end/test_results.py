"""predict's options, importance, metrics by value, and the report page."""

import concurrent.futures
import csv
import gzip
import io
import json
import os
import shutil
import subprocess
from html.parser import HTMLParser

import numpy as np
import pytest
from small_jobs import exact_auc, predict, sigmoid

MARKUP = (
    "<img src=x onerror=\"document.title='broken'\"></td><script>document.write(1)</script>&lt;"
)
ROWS = 4000


class Run:
    """A model of a strong number, a weaker category and a list, and of noise of each kind."""

    def __init__(self, lockstep, folder):
        self.folder, self.model, self.file = folder, folder / "out", folder / "eval.csv"
        self.write(folder / "train.csv", 1)
        self.rows = self.write(self.file, 2)
        (folder / "job.pbtxt").write_text(f"""
            name: {json.dumps(MARKUP)}
            data {{
              train: "train.csv" eval: "eval.csv" label {{ name: "y" }}
              dense {{ name: [{json.dumps(MARKUP)}, "noise"] }}
              bucket {{ name: "noise" count: 4 interpolate: true }}
              sparse {{ name: "city" }} sparse {{ name: "tags" multi_valued: true rows: 101 }}
            }}
            model {{ linear {{}} }} optimizer {{ adam {{ learning_rate: 0.05 }} }}
            epochs: 6 evaluation {{}}
        """)
        self.report = lockstep.train(folder / "job.pbtxt", self.model)
        self.scores = predict(lockstep, self.model, self.file)
        self.labels = self.column("y").astype(int)

    def write(self, path, seed):
        random = np.random.default_rng(seed)
        rows = []
        for i in range(ROWS):
            x, noise = random.normal(size=2).round(3)
            city, tags = random.integers(4), random.integers(6, size=random.integers(3))
            logit = 2 * x + 0.9 * (city - 1.5) + 0.5 * sum(2 * (tags % 2) - 1)
            row = {"id": ["007", 'a "b",\tc\nd', "", "é"][i % 4] if i < 8 else i}
            row |= {"y": int(random.random() < sigmoid(logit)), MARKUP: x, "noise": noise}
            row |= {"city": ["Oslo", "<b>Rome", "", "3"][city], "tags": "|".join(map(str, tags))}
            rows.append({name: str(value) for name, value in row.items()})
        with path.open("w", newline="") as file:
            writer = csv.DictWriter(file, rows[0])
            writer.writeheader()
            writer.writerows(rows)
        return rows

    def column(self, name):
        return np.array([row[name] for row in self.rows])


@pytest.fixture(scope="module")
def run(lockstep, tmp_path_factory):
    return Run(lockstep, tmp_path_factory.mktemp("run"))


@pytest.mark.parametrize(("to", "ranks"), [(None, 1), (None, 2), ("s.csv", 1), ("s.parquet", 2)])
def test_kept_columns_come_before_the_scores(lockstep, run, tmp_path, to, ranks):
    options = ["--keep", "id", "--keep", "tags", "--keep", "y", "--header", "--ranks", ranks]
    result = lockstep(
        "predict", run.model, run.file, *options, *["--to", tmp_path / str(to)] * bool(to)
    )
    if to == "s.parquet":
        table = pytest.importorskip("pyarrow.parquet").read_table(tmp_path / to)
        assert table.schema.field("score").type == "float"
        rows = [{k: "" if v is None else v for k, v in row.items()} for row in table.to_pylist()]
    else:
        text = (tmp_path / to).read_text() if to else result.stdout
        rows = list(csv.DictReader(io.StringIO(text), delimiter="," if to else "\t"))
    assert list(rows[0]) == ["id", "tags", "y", "score"]
    for name in ("id", "tags", "y"):
        assert [row[name] for row in rows] == run.column(name).tolist()
    np.testing.assert_array_equal(
        np.float32([row["score"] for row in rows]), np.float32(run.scores)
    )


def test_a_failed_predict_leaves_its_file_as_it_was(lockstep, run, tmp_path):
    path = tmp_path / "scores.parquet"
    path.write_text("old")
    message = lockstep(
        "predict", run.model, run.file, "--keep=citty", "--to", path, status=2
    ).stderr
    assert 'Did you mean "city"?' in message
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
    assert (
        "would replace"
        in lockstep("predict", run.model, run.file, "--to", run.file, status=2).stderr
    )


@pytest.mark.parametrize("name", ["scores.csv", "scores.parquet", "page.html"])
def test_to_writes_through_a_link_and_into_a_pipe(lockstep, run, tmp_path, name):
    if name.endswith("parquet") and "parquet: available" not in lockstep("--version").stdout:
        pytest.skip("needs the Parquet module")
    command = ["report", run.model] if name == "page.html" else ["predict", run.model, run.file]
    plain, link, pipe = (tmp_path / f"{kind}-{name}" for kind in ("plain", "link", "pipe"))
    lockstep(*command, "--to", plain)

    link.symlink_to("target")
    for _ in ("the target is absent", "it is there"):
        lockstep(*command, "--to", link)
        assert link.is_symlink() and (tmp_path / "target").read_bytes() == plain.read_bytes()
        (tmp_path / "target").write_text("old")

    os.mkfifo(pipe)
    with concurrent.futures.ThreadPoolExecutor() as pool:
        # While this end is open, the reader neither waits to open the pipe nor sees its end.
        with pipe.open("r+b", buffering=0):
            reader = pipe.open("rb")
            received = pool.submit(reader.read)
            lockstep(*command, "--to", pipe)
        with reader:
            assert received.result() == plain.read_bytes()
    assert pipe.is_fifo()


@pytest.mark.parametrize("ranks", [1, 2])
def test_to_a_link_to_standard_output_adds_to_what_is_there(lockstep, run, tmp_path, ranks):
    (link := tmp_path / "stdout").symlink_to("/proc/self/fd/1")
    command = ["predict", run.model, run.file, f"--ranks={ranks}"]
    with (tmp_path / "log").open("wb", buffering=0) as log:
        log.write(b"before\n")
        subprocess.run([lockstep.path, *command, "--to", link], stdout=log, check=True, timeout=180)
        log.write(b"after\n")
    assert (tmp_path / "log").read_text() == f"before\n{lockstep(*command).stdout}after\n"


def test_slots_can_be_kept(lockstep, tmp_path):
    (tmp_path / "rows").write_text("1 qid:7 3:1 9:0.5\n0 qid:8 4:1\n")
    (tmp_path / "job").write_text('data { train: "rows" libsvm {} } model { linear {} }')
    lockstep.train(tmp_path / "job", tmp_path / "out")
    lines = lockstep(
        "predict", tmp_path / "out", tmp_path / "rows", "--keep=qid", "--keep=features"
    )
    assert [line.split("\t")[:2] for line in lines.stdout.splitlines()] == [
        ["7", "3|9"],
        ["8", "4"],
    ]


@pytest.mark.parametrize(("pack", "ranks"), [(bytes, 1), (gzip.compress, 2)])
def test_rows_from_standard_input(lockstep, run, pack, ranks):
    command = [lockstep.path, "predict", run.model, "-", f"--ranks={ranks}"]
    output = subprocess.check_output(command, input=pack(run.file.read_bytes()), timeout=180)
    assert np.array(output.split(), float).tolist() == run.scores.tolist()
    rows = run.file.read_text().split("\n")[0] + "\n1,1,abc,1,a,b\n"
    assert "/dev/stdin:2:" in lockstep("predict", run.model, "-", input=rows, status=2).stderr


@pytest.mark.parametrize("ranks", [1, 3])
def test_metrics_for_each_value(lockstep, run, ranks):
    result = json.loads(lockstep("eval", run.model, run.file, "--by=city", "--ranks", ranks).stdout)
    assert result["auc"] == run.report["eval"]["auc"]
    assert {entry["value"] for entry in result["slices"]} == {"Oslo", "<b>Rome", None, "3"}
    for entry in result["slices"]:
        own = run.column("city") == (entry["value"] or "")
        assert entry["rows"] == own.sum()
        assert entry["auc"] == pytest.approx(exact_auc(run.scores[own], run.labels[own]), abs=1e-6)


def test_too_many_values_are_refused(lockstep, run, tmp_path):
    rows = "".join(f"{i},{i % 2},1,1,a,b\n" for i in range(10_001))
    (tmp_path / "rows").write_text(run.file.read_text().split("\n")[0] + "\n" + rows)
    assert (
        "over 10000 values"
        in lockstep("eval", run.model, tmp_path / "rows", "--by=id", status=2).stderr
    )


@pytest.mark.parametrize("options", [[], ["--ranks=2"], ["--rows=2000"]], ids=str)
def test_importance_ranks_the_signal_first_and_noise_last(lockstep, device, run, options):
    result = lockstep("importance", run.model, run.file, "--device", device, *options)
    result = json.loads(result.stdout)
    assert result["rows"] == (2000 if "--rows=2000" in options else ROWS)
    assert [entry["name"] for entry in result["inputs"]] == [MARKUP, "city", "tags", "noise"]
    assert abs(result["inputs"][-1]["importance"]) < 0.003


def test_importance_is_the_fall_when_a_column_is_shuffled(lockstep, run, tmp_path):
    result = json.loads(lockstep("importance", run.model).stdout)
    assert result["value"] == pytest.approx(run.report["eval"]["auc"], abs=1e-6)
    for entry in result["inputs"]:
        shuffled = np.random.default_rng(0).permutation(run.column(entry["name"]))
        rows = [row | {entry["name"]: value} for row, value in zip(run.rows, shuffled, strict=True)]
        (tmp_path / "rows").write_text("\n".join(map(json.dumps, rows)))
        auc = exact_auc(predict(lockstep, run.model, tmp_path / "rows"), run.labels)
        # Two shuffles of 4,000 rows differ by about a twentieth of the fall.
        assert entry["importance"] == pytest.approx(result["value"] - auc, rel=0.2, abs=0.003)


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts = [], {}
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        assert not {"src", "href", "onerror"} & dict(attributes).keys()

    def handle_data(self, text):
        if text.strip():
            self.texts.setdefault(self.tags[-1], []).append(text)


def in_browser(path, folder):
    """The page as Chromium has built it. It resolves no host, and has no proxy."""
    if not shutil.which("chromium"):
        pytest.skip("needs Chromium: run scripts/test.sh --with-browser")
    options = ["--headless", "--no-sandbox", "--disable-gpu", f"--user-data-dir={folder}"]
    options += [
        "--disable-background-networking",
        "--disable-component-update",
        "--no-proxy-server",
    ]
    options += ["--host-resolver-rules=MAP * ~NOTFOUND", "--dump-dom", path.as_uri()]
    return subprocess.check_output(["chromium", *options], text=True, timeout=180)


@pytest.mark.parametrize("reader", ["file", "browser"])
def test_the_page_shows_a_run_and_keeps_text_as_text(lockstep, run, tmp_path, reader):
    path = tmp_path / "page.html"
    lockstep("report", run.model, "--by", "city", "--to", path)
    page = Page(path.read_text() if reader == "file" else in_browser(path, tmp_path / "profile"))
    assert not {"script", "img", "b", "link"} & set(page.tags)
    assert page.texts["title"][0] == page.texts["h1"][0] == MARKUP
    assert page.texts["figcaption"] == ["Training loss", "auc", "logloss", "Calibration of y"]
    assert page.tags.count("polyline") == 7
    cells = page.texts["td"]
    assert f"{run.report['eval']['auc']:.4f}" in cells and "<b>Rome" in cells
    assert cells.index(MARKUP) < cells.index("city") < cells.index("tags") < cells.index("noise")

    order = np.argsort(run.scores).reshape(10, -1)
    groups = np.array([text.split(", ") for text in page.texts["title"][-10:]], float)
    np.testing.assert_allclose(groups[:, 0], run.scores[order].mean(1), atol=1e-3)
    np.testing.assert_allclose(groups[:, 1], run.labels[order].mean(1), atol=1e-2)


@pytest.mark.parametrize("name", ["model.safetensors", "job.pbtxt"])
def test_scores_never_replace_the_model(lockstep, run, name):
    before = (run.model / name).read_bytes()
    refused = lockstep("predict", run.model, run.file, "--to", run.model / name, status=2)
    assert "would replace the model" in refused.stderr
    assert (run.model / name).read_bytes() == before
