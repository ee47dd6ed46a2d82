"""Data as warehouses write it gives the scores of the same rows in CSV."""

import bz2
import csv
import gzip
import io
import json
import lzma
from urllib.parse import quote

import numpy as np
import pytest
from processes import model_of
from small_jobs import predict

pa = pytest.importorskip("pyarrow")
parquet = pytest.importorskip("pyarrow.parquet")

JOB = """
data {
  train: "rows.csv" label { name: "y" } shuffle: false batch_size: 32
  dense { name: ["price", "user.age"] standardize: true }
  dense { name: "point" width: 2 }
  sparse { name: ["country", "ad", "member"] }
  sparse { name: "tags" multi_valued: true }
  sparse { name: "topics" weighted: true }
}
model { dnn {} } optimizer { adam { learning_rate: 0.02 } }
"""
COUNTRIES = ["a/b: 50%", "côte", None]


def records():
    random = np.random.default_rng(0)
    return [
        {
            "y": int(random.integers(2)),
            "country": COUNTRIES[i // 100],
            "price": None if i % 7 == 0 else round(random.lognormal(), 2),
            "user": {"age": int(random.integers(18, 80))},
            "point": random.normal(size=2).round(2).tolist(),
            "ad": [2**63 + i % 3, 'say "hi",\\ 😀', "007"][i % 3],
            "member": i % 5 == 0,
            "tags": [f"t{tag}" for tag in random.integers(9, size=i % 4)],
            "topics": {f"k{k}": 0.5 * k for k in range(i % 3)},
        }
        for i in range(300)
    ]


def flat(record):
    cells = {name: value for name, value in record.items() if name != "user"}
    cells |= {"user.age": record["user"]["age"], "tags": "|".join(record["tags"])}
    cells["point"] = "|".join(map(str, record["point"]))
    cells["topics"] = "|".join(f"{key}:{value}" for key, value in record["topics"].items())
    return cells | {"ad": str(record["ad"])}


def as_csv(rows, header=True):
    text = io.StringIO()
    writer = csv.DictWriter(text, flat(rows[0]))
    if header:
        writer.writeheader()
    writer.writerows(map(flat, rows))
    return text.getvalue().encode()


def as_json(rows, **options):
    return "".join(json.dumps(row, **options) + "\n" for row in rows).encode()


def as_parquet(rows):
    sink = io.BytesIO()
    parquet.write_table(pa.Table.from_pylist([flat(row) for row in rows]), sink)
    return sink.getvalue()


RECORDS = records()
CSV = as_csv(RECORDS)


@pytest.fixture(scope="module")
def model(lockstep, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    (folder / "rows.csv").write_bytes(CSV)
    (folder / "job.pbtxt").write_text(JOB)
    lockstep.train(folder / "job.pbtxt", folder / "out")
    scores = predict(lockstep, folder / "out", folder / "rows.csv")
    assert len(scores) == len(RECORDS) and scores.std() > 0.01
    return folder / "out", scores


PACKERS = {
    "bzip2": bz2.compress,
    "xz": lzma.compress,
    "lz4": lambda data: pa.compress(data, "lz4", asbytes=True),
}
FILES = {
    **{name: lambda pack=pack: pack(CSV) for name, pack in PACKERS.items()},
    **{
        f"{name} in parts": lambda pack=pack: pack(CSV[:999]) + pack(b"") + pack(CSV[999:])
        for name, pack in PACKERS.items()
    },
    "json": lambda: as_json(RECORDS),
    "json of strings": lambda: as_json(map(flat, RECORDS)),
    "json without nulls": lambda: as_json(
        {k: v for k, v in reversed(row.items()) if v not in (None, [])} for row in RECORDS
    ),
    "json with NaN": lambda: as_json(row | {"price": row["price"] or np.nan} for row in RECORDS),
    "json with more": lambda: as_json(row | {"ID": [[{"ad": "}"}]]} for row in RECORDS),
    "json from Windows": lambda: (
        b"\xef\xbb\xbf" + as_json(RECORDS, ensure_ascii=False).replace(b"\n", b" \r\n\r\n")
    ),
    "json in UTF-16": lambda: as_json(RECORDS, ensure_ascii=False).decode().encode("utf-16"),
    "json.xz": lambda: lzma.compress(as_json(RECORDS, separators=",:")[:-1]),
}


@pytest.mark.parametrize("kind", FILES)
def test_a_file_gives_the_scores_of_csv(lockstep, model, tmp_path, kind):
    (tmp_path / "rows").write_bytes(FILES[kind]())
    np.testing.assert_array_equal(predict(lockstep, model[0], tmp_path / "rows"), model[1])


def write_folders(folder, write):
    for part, country in enumerate(COUNTRIES):
        name = quote(country, safe="ô ") if country else "__HIVE_DEFAULT_PARTITION__"
        path = folder / f"part={part}/country={name}/part-0"
        path.parent.mkdir(parents=True)
        rows = [row for row in RECORDS if row["country"] == country]
        path.write_bytes(write([{k: v for k, v in row.items() if k != "country"} for row in rows]))


WRITERS = {
    "csv": as_csv,
    "no header": lambda rows: as_csv(rows, header=False),
    "gzip": lambda rows: gzip.compress(as_csv(rows)),
    "json": as_json,
    "parquet": as_parquet,
}


@pytest.mark.parametrize("kind", WRITERS)
def test_folders_give_columns(lockstep, model, tmp_path, kind):
    write_folders(tmp_path / "table", WRITERS[kind])
    names = [name for name in flat(RECORDS[0]) if name != "country"]
    settings = ["--set", f"data.csv.columns={names}"] * (kind == "no header")
    result = lockstep("predict", model[0], tmp_path / "table", "--keep", "country", *settings)
    countries, scores = zip(*(line.split("\t") for line in result.stdout.splitlines()), strict=True)
    assert list(countries) == [row["country"] or "" for row in RECORDS]
    np.testing.assert_array_equal(np.array(scores, float), model[1])
    job = model[0].parent / "job.pbtxt"
    lockstep.train(job, tmp_path / "out", "--train", tmp_path / "table", *settings)
    assert model_of(tmp_path / "out") == model_of(model[0])
    shuffled = [*settings, "--set", "data.shuffle=true"]
    lockstep.train(job, tmp_path / "shuffled", "--train", tmp_path / "table", *shuffled, ranks=2)
    lonely = tmp_path / "part-0"
    lonely.write_bytes(next((tmp_path / "table").glob("*/*/*")).read_bytes())
    if kind != "json":
        assert '"country"' in lockstep("predict", model[0], lonely, *settings, status=2).stderr


def test_a_file_s_own_column_wins_over_a_folder_s(lockstep, model, tmp_path):
    (tmp_path / "country=x").mkdir()
    (tmp_path / "country=x/rows.csv").write_bytes(CSV)
    np.testing.assert_array_equal(predict(lockstep, model[0], tmp_path / "country=x"), model[1])


@pytest.mark.parametrize("kind", ["csv", "json", "parquet"])
def test_init_finds_the_columns_of_folders(lockstep, tmp_path, kind):
    for label in (0, 1):
        own = [{k: v for k, v in row.items() if k != "y"} for row in RECORDS if row["y"] == label]
        for half in (0, 1):
            path = tmp_path / f"table/y={label}/site=s{half}/part-0"
            path.parent.mkdir(parents=True)
            path.write_bytes(WRITERS[kind](own[half::2]))
    job = tmp_path / "job.pbtxt"
    job.write_text(lockstep("init", tmp_path / "table", "--label", "y").stdout)
    summary = " ".join(lockstep("check", job).stdout.split())
    assert f"{sum(row['y'] for row in RECORDS)} positive" in summary
    assert 'sparse "site" uses 2 of' in summary and 'dense "user.age"' in summary
    assert 'dense "point"' in summary and 'sparse "tags" uses 9 of' in summary


@pytest.mark.parametrize("name", PACKERS)
def test_a_damaged_file_is_refused(lockstep, model, tmp_path, name):
    packed = PACKERS[name](CSV)
    for data in (packed[:-9], packed + b"more text"):
        (tmp_path / "rows").write_bytes(data)
        assert (
            "damaged or cut short" in lockstep("eval", model[0], tmp_path / "rows", status=2).stderr
        )


def test_a_filter_still_gets_an_xz_file_as_it_is(lockstep, model, tmp_path):
    (tmp_path / "rows.xz").write_bytes(lzma.compress(CSV))
    scores = predict(lockstep, model[0], tmp_path / "rows.xz", "--set", "data.pipe_command=xz -d")
    np.testing.assert_array_equal(scores, model[1])


def test_xz_has_a_memory_limit(lockstep, model, tmp_path):
    large = [{"id": lzma.FILTER_LZMA2, "preset": 0, "dict_size": 2**28}]
    (tmp_path / "rows").write_bytes(lzma.compress(CSV, filters=large))
    assert "limit of 256 MiB" in lockstep("predict", model[0], tmp_path / "rows", status=2).stderr


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (b'{"price": 1', "not one whole JSON object"),
        (b'{"price": 1} {"price": 2}', "text follows"),
        (b'{"price": oops}', "not one whole JSON object"),
        (b"[1, 2]", "not one whole JSON object"),
        (b'{"ad": "\xff"}', "data.encoding"),
        (b'{"price": Infinity}', "not a finite number"),
        (b'{"ad": [1, 2]}', 'key "ad" holds several values'),
        (b'{"tags": [[1], [2]]}', "within a list"),
        (b'{"a":' * 17 + b"1" + b"}" * 17, "nested too deeply"),
    ],
)
def test_a_bad_line_of_json_is_named(lockstep, model, tmp_path, line, words):
    (tmp_path / "rows").write_bytes(as_json(RECORDS[:9]) + line)
    message = lockstep("predict", model[0], tmp_path / "rows", status=2).stderr
    assert "rows:10:" in message and words in message


def test_a_misspelt_key_is_no_missing_value(lockstep, model, tmp_path):
    (tmp_path / "rows").write_bytes(as_json(RECORDS).replace(b'"price"', b'"prize"'))
    assert (
        'Did you mean "prize"?' in lockstep("predict", model[0], tmp_path / "rows", status=2).stderr
    )


def test_a_key_that_comes_late_may_be_in_another_case(lockstep, model, tmp_path):
    text = as_json([it for it in RECORDS if it["country"] is None] * 100 + RECORDS)
    text = text.replace(b'"country": null, ', b"")
    (tmp_path / "same").write_bytes(text)
    (tmp_path / "other").write_bytes(text.replace(b'"country"', b'"Country"'))
    same, other = (lockstep("predict", model[0], tmp_path / it) for it in ("same", "other"))
    assert 'none of the first rows has the key "country"' in other.stderr
    assert other.stdout.splitlines()[-300:] == same.stdout.splitlines()[-300:]
