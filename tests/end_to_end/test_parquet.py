"""Parquet files that pyarrow wrote give what the same rows give in CSV."""

import csv
import datetime
import decimal
import json
import re
import runpy

import numpy as np
import pytest
from small_jobs import predict, tensors_of, with_settings

ROWS = 900
JOB = """
data {
  label { name: "click" }
  weight: "weight"
  dense { name: "price" transform: LOG1P standardize: true }
  dense { name: ["count", "cost"] }
  dense { name: "point" width: 2 }
  sparse { name: ["city", "code", "member", "day", "token"] rows: 101 }
  sparse { name: "user" }
  sparse { name: ["tags", "seen"] rows: 53 multi_valued: true }
  sparse { name: "topics" rows: 31 weighted: true }
  sparse { name: "shops" rows: 31 weights: "visits" }
  bucket { name: "price" count: 4 }
  cross { name: ["city", "price_bucket"] rows: 97 }
  batch_size: 90
}
model { deepfm { embedding_dim: 4 hidden: 8 } }
optimizer { sgd { learning_rate: 0.1 } }
strategy { precision: FP32 }
epochs: 3
"""
WRITERS = {
    "snappy": {"compression": "snappy", "row_group_size": 37},
    "zstd": {"compression": "zstd", "row_group_size": 100, "data_page_version": "2.0"},
    "plain": {"compression": "none", "use_dictionary": False, "row_group_size": 300},
}


@pytest.fixture(scope="module")
def pa(lockstep):
    if not list(lockstep.path.parent.glob("**/liblockstep_parquet.so")):
        pytest.skip("the Parquet module was not built: run scripts/setup_arrow.sh")
    pytest.importorskip("pyarrow.parquet", reason="needs pyarrow to write the files")
    return pytest.importorskip("pyarrow")


@pytest.fixture(scope="module")
def table(pa):
    random = np.random.default_rng(1)

    def column(draw, kind=None, nulls=0.1):
        return pa.array([None if random.random() < nulls else draw() for _ in range(ROWS)], kind)

    def some(draw):
        return [draw() for _ in range(random.integers(4))]

    def word():
        return str(random.choice(["Köln", "Oslo", "São Paulo", "a,b"]))

    def integer():
        return int(random.integers(9))

    city = column(word)
    shops = column(lambda: some(integer), pa.large_list(pa.int16()))
    clicks = [random.random() < (0.8 if name == "Oslo" else 0.2) for name in city.to_pylist()]
    return pa.table(
        {
            "unused": column(lambda: {"a": [1], "b": {"c": 2}}),
            "City": city.dictionary_encode(),
            "click": clicks,
            "weight": column(random.random, nulls=0),
            "price": column(lambda: random.exponential(100)),
            "count": column(lambda: integer() - 4, pa.int8()),
            "cost": column(lambda: decimal.Decimal(integer()) / 4, pa.decimal128(5, 2)),
            "point": column(lambda: [integer() / 8, 0.5], pa.list_(pa.float32(), 2), nulls=0),
            "user": column(lambda: 2**64 - 1 - integer(), pa.uint64()),
            "code": column(lambda: 100000.0 * integer()),
            "member": column(lambda: integer() > 4),
            "day": column(lambda: datetime.date(2024, 1, 1 + integer())),
            "token": column(lambda: bytes([0, integer()])),
            "tags": column(lambda: some(lambda: word() if integer() else None)),
            "seen": column(lambda: some(integer)),
            "topics": column(
                lambda: dict(some(lambda: (word(), random.random()))),
                pa.map_(pa.string(), pa.float64()),
            ),
            "shops": shops,
            "visits": [ids and [0.5] * len(ids) for ids in shops.to_pylist()],
        }
    )


def cell(value):
    if isinstance(value, list):
        return "|".join(map(cell, value))
    if isinstance(value, bytes):
        return value.hex()
    if isinstance(value, tuple):
        return f"{value[0]}:{value[1]}"
    return "" if value is None else str(value)


@pytest.fixture(scope="module")
def folder(pa, table, tmp_path_factory):
    folder = tmp_path_factory.mktemp("parquet")
    (folder / "job.pbtxt").write_text(JOB)
    with open(folder / "rows.csv", "w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(
            [table.column_names, *(map(cell, row.values()) for row in table.to_pylist())]
        )
    for name, options in WRITERS.items():
        pa.parquet.write_table(table, folder / name, **options)
    return folder


def train(lockstep, folder, name, output, *settings, ranks=1):
    arguments = ["--train", folder / name, *with_settings(*settings)]
    return lockstep.train(folder / "job.pbtxt", output, *arguments, ranks=ranks)


IN_ORDER = ("data.shuffle=false", "data.validation_fraction=0.2")


@pytest.fixture(scope="module")
def from_csv(lockstep, folder):
    return train(lockstep, folder, "rows.csv", folder / "out", *IN_ORDER)


@pytest.mark.parametrize("name", WRITERS)
def test_one_rank_trains_and_scores_as_from_csv(lockstep, folder, from_csv, tmp_path, name):
    report = train(lockstep, folder, name, tmp_path, *IN_ORDER, "data.parquet={}")
    assert report["eval"] == from_csv["eval"]
    assert 140 < report["eval"]["rows"] < 220
    assert report["rows"]["trained"] == 3 * (ROWS - report["eval"]["rows"])
    expected = predict(lockstep, folder / "out", folder / "rows.csv")
    assert len(np.unique(expected)) == ROWS
    assert np.array_equal(predict(lockstep, tmp_path, folder / name), expected)


@pytest.mark.parametrize("name", ["snappy", "zstd"])
def test_three_ranks_train_and_score_as_from_csv(lockstep, folder, tmp_path, name):
    # Each step takes every row, so it does not matter which rank has which.
    settings = (f"data.batch_size={2 * ROWS}", "epochs=6")
    reports = {}
    for file, ranks in (("rows.csv", 1), (name, 3)):
        arguments = ["--train", folder / file, "--eval", folder / file, *with_settings(*settings)]
        reports[file] = lockstep.train(
            folder / "job.pbtxt", tmp_path / file, *arguments, ranks=ranks
        )
    assert (reports[name]["steps"], reports[name]["rows"]) == (6, reports["rows.csv"]["rows"])
    assert reports[name]["eval"]["logloss"] == pytest.approx(reports["rows.csv"]["eval"]["logloss"])
    scores = [predict(lockstep, tmp_path / file, folder / file) for file in reports]
    np.testing.assert_allclose(*scores, atol=1e-6)


def test_a_resume_within_a_row_group_is_exact(lockstep, folder, tmp_path):
    settings = ("checkpoint.every_steps=7", "checkpoint.keep=100")
    whole = train(lockstep, folder, "snappy", tmp_path, *settings, ranks=3)
    expected = tensors_of(tmp_path)
    first, *later = sorted((tmp_path / "checkpoints").glob("step*"))
    assert later
    for path in later:
        path.rename(tmp_path / f"removed-{path.name}")
    for name in ("model.safetensors", "report.json"):
        (tmp_path / name).unlink()
    assert train(lockstep, folder, "snappy", tmp_path, *settings, ranks=3)["rows"] == whole["rows"]
    assert first.exists()
    for name, tensor in tensors_of(tmp_path).items():
        assert np.array_equal(tensor, expected[name])


def test_predict_needs_no_label(lockstep, pa, table, folder, from_csv, tmp_path):
    pa.parquet.write_table(table.drop_columns(["click", "weight"]), tmp_path / "rows")
    expected = predict(lockstep, folder / "out", folder / "rows.csv")
    assert np.array_equal(predict(lockstep, folder / "out", tmp_path / "rows"), expected)


def test_check_names_what_is_wrong_with_each_file(lockstep, pa, table, folder, tmp_path):
    def write(name, rows):
        pa.parquet.write_table(rows, tmp_path / name, row_group_size=100)

    def replaced(name, values):
        return table.drop_columns(name).append_column(name, values)

    write("a", table.slice(0, 0))
    write("b", table.rename_columns({"price": "prize"}))
    write("c", replaced("user", table["seen"]))
    write("d", replaced("user", table["unused"]))
    write("e", replaced("cost", pa.array([float("nan") if n == 456 else 1 for n in range(ROWS)])))
    (tmp_path / "f").write_bytes((folder / "zstd").read_bytes()[:-100])
    errors = lockstep("check", folder / "job.pbtxt", "--train", tmp_path, status=2).stderr
    assert f"{tmp_path}/a" not in errors
    for expected in (
        '/b has no column "price". Did you mean "prize"?',
        '/c: column "user" holds lists',
        '/d: column "user" has the type',
        '/e:457: column "cost": "nan"',
        "/f cannot be read as Parquet",
    ):
        assert expected in errors


def test_init_drafts_a_job_that_learns(lockstep, folder, tmp_path):
    job = tmp_path / "job.pbtxt"
    job.write_text(lockstep("init", folder / "snappy", "--label", "click").stdout)
    summary = lockstep("check", job).stdout
    assert "parquet {}" in job.read_text()
    assert '"unused" has the type' in job.read_text()
    assert "weighted ids a row" in next(line for line in summary.split("\n") if "topics" in line)
    lockstep.train(job, tmp_path / "out")
    assert json.loads(lockstep("eval", tmp_path / "out", folder / "zstd").stdout)["auc"] > 0.7


SMALL_JOB = """
data { label { name: "y" } dense { name: "x" } sparse { name: "c" rows: 9 multi_valued: true }
       nan_is_missing: true }
model { linear {} }
"""


def check_table(lockstep, pa, folder, columns, change=bytes, **options):
    """What `check` prints of a table whose other columns are plain."""
    rows = len(next(iter(columns.values())))
    table = pa.table({"y": [1] * rows, "x": [0.5] * rows, "c": ["a"] * rows} | columns)
    pa.parquet.write_table(table, folder / "rows", compression="zstd", **options)
    (folder / "rows").write_bytes(change((folder / "rows").read_bytes()))
    (folder / "job").write_text(SMALL_JOB)
    result = lockstep("check", folder / "job", "--train", folder / "rows", status=None)
    assert result.returncode in (0, 2)
    return result.stdout + result.stderr


def test_a_nan_of_either_sign_is_missing(lockstep, pa, tmp_path):
    nans = pa.array(np.copysign(np.nan, [1, -1]))
    assert "2 rows and 0 bad" in check_table(lockstep, pa, tmp_path, {"x": nans})


@pytest.mark.parametrize("past", [0, 1])
def test_a_parquet_file_has_the_limits_of_text(lockstep, pa, tmp_path, past):
    cases = {
        "is longer than the limit of 16 MiB": {"c": ["a" * (2**24 - len("10.5") + past)]},
        "past the limit of 1048576 ids": {"c": [[7] * (2**20 + past)]},
        "than the limit of 65536": dict.fromkeys(map(str, range(65533 + past)), pa.nulls(1)),
    }
    for message, columns in cases.items():
        output = check_table(lockstep, pa, tmp_path, columns, store_schema=False)
        assert (message if past else "No problems") in output


def test_a_deeply_nested_column_is_refused(lockstep, pa, tmp_path):
    for depth, message in ((90, "No problems"), (110, "cannot be read as Parquet")):
        column = pa.array([1])
        for _ in range(depth):
            column = pa.StructArray.from_arrays([column], ["a"])
        assert message in check_table(lockstep, pa, tmp_path, {"deep": column}, store_schema=False)


def test_lists_of_integers_leave_room_for_text(lockstep, pa, tmp_path):
    # The ids take 64 MiB as text, and nearly 256 MiB as 64-bit integers.
    rows, length = 2048, 16380
    ids = pa.ListArray.from_arrays(np.arange(rows + 1) * length, np.ones(rows * length, np.int32))
    table = pa.table({"y": [1] * rows, "ids": ids, "c": ["a" * 100] * rows})
    pa.parquet.write_table(table, tmp_path / "rows")
    (tmp_path / "job").write_text("""
        data {
          train: "rows" label { name: "y" } shuffle: false batch_size: 8
          sparse { name: "ids" rows: 7 multi_valued: true } sparse { name: "c" rows: 7 }
        }
        model { linear {} }""")
    assert json.loads(lockstep("check", tmp_path / "job", "--time").stdout)["rows"] == rows


def test_a_small_parquet_file_cannot_take_all_memory(lockstep, pa, tmp_path):
    # 2 GiB of text in a dictionary of one string.
    column = pa.DictionaryArray.from_arrays([0] * 2048, ["a" * 2**20])
    assert "over the limit of 256 MiB" in check_table(lockstep, pa, tmp_path, {"c": column})
    output = check_table(lockstep, pa, tmp_path, {"c": column}, store_schema=False)
    assert "decoding it takes over the limit of 1036 MiB" in output


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (12000, "differ in their numbers of rows"),
        (2**27, "differ in their numbers of rows"),
        (2**30, "takes over 4 GiB"),
        (2**62, "size is impossible"),
    ],
)
def test_a_row_group_s_count_of_rows_is_checked(lockstep, pa, tmp_path, rows, message):
    def field(number):
        """An i64 that follows the field before it, in Thrift's compact form."""
        digits = [2 * number >> shift & 127 for shift in range(0, number.bit_length() + 1, 7)]
        return bytes([0x16, *(digit | 128 for digit in digits[:-1]), digits[-1]])

    def change(data):
        # The row group's count is the last in the footer.
        before, _, after = data[:-8].rpartition(field(12345))
        size = int.from_bytes(data[-8:-4], "little") + len(field(rows)) - len(field(12345))
        return before + field(rows) + after + size.to_bytes(4, "little") + b"PAR1"

    assert message in check_table(lockstep, pa, tmp_path, {"y": [1] * 12345}, change)


def test_times_and_lists_score_as_python_prints_them(lockstep, pa, tmp_path):
    times = [datetime.datetime(2024, 1, 1, i % 3, 0, 0, i % 4 * 250000) for i in range(120)]
    clocks = [time.time() for time in times]
    columns = {unit: pa.array(times, pa.timestamp(unit)) for unit in ("ms", "us", "ns")}
    columns |= {
        "utc": pa.array(times, pa.timestamp("us", "UTC")),
        "east": pa.array(times, pa.timestamp("ms", "+05:30")),
        "clock": pa.array(clocks, pa.time32("ms")),
        "small": [[0.0001, 0.00001, 0.0005][i % 3] for i in range(120)],
        "bytes": [bytes([i % 2 * 65, 66]) for i in range(120)],
    }
    table = pa.table(
        {"y": [0, 1] * 60, "tags": [["a,b", f"t{i % 5}"] for i in range(120)]} | columns
    )
    pa.parquet.write_table(table, tmp_path / "rows.parquet")
    rows = table.to_pylist()
    with open(tmp_path / "rows.csv", "w", newline="") as file:
        writer = csv.DictWriter(file, table.column_names)
        writer.writeheader()
        for row in rows:
            writer.writerow(row | {"east": row["utc"], "bytes": ["0042", "AB"][row["y"]]})
    (tmp_path / "job.pbtxt").write_text(f"""
        data {{
          train: "rows.parquet" label {{ name: "y" }} batch_size: 20
          sparse {{ name: {list(columns)} }} sparse {{ name: "tags" multi_valued: true }}
        }}
        model {{ linear {{}} }}""")
    out = tmp_path / "out"
    lockstep.train(tmp_path / "job.pbtxt", out)
    expected = predict(lockstep, out, tmp_path / "rows.parquet")
    assert expected.std() > 1e-3
    assert np.array_equal(predict(lockstep, out, tmp_path / "rows.csv"), expected)

    pytest.importorskip("onnxruntime")
    lockstep("export", out, "--format", "onnx", "--to", tmp_path / "served")
    client = runpy.run_path(tmp_path / "served/client.py")["Model"](tmp_path / "served")
    np.testing.assert_allclose(client.score(rows)[:, 0], expected, rtol=0, atol=1e-6)


def ids_of_every_length(bits):
    random = np.random.default_rng(bits)
    edges = [10**digits + step for digits in range(19) for step in (-1, 0, 1)]
    drawn = (2 ** random.uniform(0, bits - 1, 900)).astype(np.int64).tolist()
    ids = [it for it in [*edges, 2 ** (bits - 1) - 1, *drawn] if it < 2 ** (bits - 1)]
    return [-(2 ** (bits - 1)), *(-it for it in ids[:90]), *ids]


@pytest.mark.parametrize("bits", [32, 64])
@pytest.mark.parametrize("kind", ["list_", "large_list", "fixed"])
def test_lists_of_integers_have_the_keys_of_their_text(lockstep, pa, tmp_path, kind, bits):
    ids = ids_of_every_length(bits)
    lists = [ids[at : at + 3] for at in range(0, len(ids) - 2, 3)]
    item = pa.int32() if bits == 32 else pa.int64()
    if kind != "fixed":
        # Only the last row group has a null item.
        lists = [None, [], ids[:1], ids[100:140], *lists, [5, None, 6]]
    column = pa.array(lists, pa.list_(item, 3) if kind == "fixed" else getattr(pa, kind)(item))
    names = ["growing", "hashed", "history", "kept"]
    table = pa.table({"y": [at % 2 for at in range(len(lists))]} | dict.fromkeys(names, column))
    pa.parquet.write_table(table, tmp_path / "rows.parquet", row_group_size=100)
    with open(tmp_path / "rows.csv", "w", newline="") as file:
        csv.writer(file).writerows(
            [table.column_names, *(map(cell, row.values()) for row in table.to_pylist())]
        )
    (tmp_path / "job.pbtxt").write_text("""
        data {
          label { name: "y" } batch_size: 50 shuffle: false
          sparse { name: "growing" multi_valued: true }
          sparse { name: ["hashed", "kept"] rows: 1009 multi_valued: true }
          sequence { name: "history" rows: 997 max_length: 8 }
        }
        model { dnn { embedding_dim: 2 hidden: 4 } }""")
    files = ["rows.csv", "rows.parquet"]
    for name in files:
        train(lockstep, tmp_path, name, tmp_path / f"{name}.out")
    expected, got = (tensors_of(tmp_path / f"{name}.out") for name in files)
    np.testing.assert_equal(got, expected)
    model = tmp_path / "rows.csv.out"
    printed = [lockstep("predict", model, tmp_path / it, "--keep", "kept").stdout for it in files]
    assert printed[0] == printed[1]


def test_a_bad_row_is_reported_with_its_lists(lockstep, pa, tmp_path):
    table = pa.table({"y": [1, 0, None], "ids": [[1], [2], [1234, -56]]})
    pa.parquet.write_table(table, tmp_path / "rows.parquet")
    (tmp_path / "job.pbtxt").write_text("""
        data {
          label { name: "y" } sparse { name: "ids" multi_valued: true }
          max_bad_rows: 1 shuffle: false
        }
        model { linear {} }""")
    train(lockstep, tmp_path, "rows.parquet", tmp_path / "out")
    assert re.search(r"1234.+-56", (tmp_path / "out/logs/rejected-train-0.tsv").read_text())
