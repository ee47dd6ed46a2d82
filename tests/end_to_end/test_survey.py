"""check, init and synth."""

import gzip
import json
import random
import re

import numpy as np
import pytest
from small_jobs import with_settings

ADULT_HEADER = (
    "age,workclass,fnlwgt,education,education_num,marital,occupation,relationship,race,sex,"
    "gain,loss,hours,country,income\n"
)
JOB = """
data {
  train: "parts" csv {} label { name: "y" } dense { name: "x" } sparse { name: "city" rows: 5000 }
}
model { dnn {} }
"""


@pytest.fixture
def job(tmp_path):
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts/a.csv").write_text("y,x,city\n1,2,Rome\n0,4,Oslo\n0,,Rome\n0,10,Bern\n")
    (tmp_path / "job.pbtxt").write_text(JOB)
    return tmp_path / "job.pbtxt"


def draft(lockstep, folder, *arguments):
    job = folder / "job.pbtxt"
    job.write_text(lockstep("init", *arguments).stdout)
    return job


def test_check_summarises_each_column(lockstep, job):
    summary = lockstep("check", job).stdout
    assert "4 rows and 0 bad rows in 1 file" in summary
    assert "1 positive (25.0%)" in summary
    assert "0 to 10, mean 4, 25.0% zero or missing" in summary
    assert "uses 3 of 5000 table rows" in summary
    assert summary.endswith("No problems.\n")


def test_check_lists_every_problem_at_once(lockstep, job):
    parts = job.parent / "parts"
    (parts / "b.csv").write_text("y,x,city\n" + "1,abc,Rome\n" * 500)
    (parts / "c.csv").write_text("y,x,cty\n1,2,Rome\n")
    (parts / "d.gz").write_bytes(gzip.compress(b"y,x,city\n1,2,Rome\n")[:-5])
    (parts / "e.csv").write_text("y,x,city\n1,2\n")
    errors = lockstep("check", job, status=2).stderr
    for expected in ("b.csv:2:", "b.csv:101:", "c.csv:1:", "d.gz is damaged", "e.csv:2:", "501"):
        assert expected in errors


def test_check_goes_on_from_the_jobs_faults_to_the_datas(lockstep, job):
    (job.parent / "parts/b.csv").write_text("y,x,city\n1,abc,Rome\n")
    faults = ("--set", "epochs=0", "--set", "data.eval=gone.csv")
    errors = lockstep("check", job, *faults, status=2).stderr
    for expected in ("epochs: is 0", "gone.csv", "b.csv:2:"):
        assert expected in errors


def test_check_summarises_every_kind_of_field(lockstep, job):
    fields = (
        "data.label.numeric=true",
        "data.dense.standardize=true",
        'data.bucket={name: "x" count: 2}',
        "data.group=city",
    )
    summary = " ".join(lockstep("check", job, *with_settings(*fields)).stdout.split())
    assert 'label "y" 0 to 1, mean 0.25' in summary
    assert 'sparse "x_bucket" uses 3 of 3 table rows' in summary
    assert 'group "city" about 3 distinct keys' in summary
    assert f"mean: [{np.float32(16 / 3):.9g}]" in summary
    assert 'bucket { name: "x" boundaries: [10] }' in summary


@pytest.mark.parametrize(
    ("mistake", "meant"),
    [
        (("--set", "data.bacth_size=1"), "batch_size"),
        (("--set", "data.sparse.name=citty"), "city"),
        (("--set", "model=deep_fm"), "deepfm"),
        (("--trian", "parts"), "--train"),
    ],
)
def test_a_misspelling_gets_did_you_mean(lockstep, job, mistake, meant):
    assert f'Did you mean "{meant}"?' in lockstep("check", job, *mistake, status=2).stderr


def test_so_does_a_misspelt_command(lockstep):
    assert 'Did you mean "check"?' in lockstep("chek", status=2).stderr


def test_check_allows_the_bad_rows_that_the_job_allows(lockstep, job):
    (job.parent / "parts/b.csv").write_text("y,x,city\n1,nan,Rome\n")
    assert "b.csv:2:" in lockstep("check", job, "--set", "data.max_bad_rows=1").stderr
    lockstep("check", job, status=2)


def test_check_warns_of_a_label_that_matches_nothing(lockstep, job):
    result = lockstep("check", job, "--set", "data.label.positive=clicked")
    assert "Check data.label.positive" in result.stderr
    assert 'label values: "0", "1"' in result.stdout


def test_check_times_the_reader(lockstep, job):
    assert json.loads(lockstep("check", job, "--time", "--set", "epochs=3").stdout)["rows"] == 12


@pytest.mark.parametrize("command", ["false", "false | cat", "true"])
def test_p5_a_failed_or_empty_filter_writes_no_model(lockstep, job, tmp_path, command):
    setting = ("--set", f"data.pipe_command={command}")
    lockstep("check", job, *setting, status=2)
    lockstep("run", job, "--output", tmp_path / "out", "--device", "cpu", *setting, status=2)
    assert not (tmp_path / "out/model.safetensors").exists()


def test_predict_skips_no_row_and_eval_needs_one(lockstep, job, tmp_path):
    model, rows = tmp_path / "out", tmp_path / "rows.csv"
    lockstep.train(job, model, "--set", "data.max_bad_rows=5")
    rows.write_text("y,x,city\n1,2,Rome\n0,abc,Oslo\n")
    assert json.loads(lockstep("eval", model, rows).stdout)["rows"] == 1
    errors = lockstep("predict", model, rows, status=2).stderr
    assert "rows.csv:3:" in errors
    assert "max_bad_rows" not in errors
    rows.write_text("y,x,city\n")
    assert "no rows to evaluate" in lockstep("eval", model, rows, status=2).stderr


def test_synth_then_run_learns(lockstep, tmp_path):
    lockstep("synth", "deepfm", "--rows", 30000, "--to", tmp_path)
    small = ("--set", "model.deepfm.hidden=32", "--set", "data.batch_size=128")
    report = lockstep.train(tmp_path / "job.pbtxt", tmp_path / "out", *small, ranks=2)
    assert report["rows"]["trained"] == 30000
    assert report["eval"]["auc"] > 0.7


def test_init_sorts_the_columns(lockstep, tmp_path):
    rng = random.Random(1)
    rows = [
        f"u{n};{rng.choice(['Köln', 'Oslo'])};{rng.randrange(10**4)},5;{n % 3};x;{'ab'[n % 4 > 0]}"
        for n in range(400)
    ]
    text = "Report\n" + 'user;"the ""city""";price;floor;same;Outcome\n' + "\n".join(rows)
    (tmp_path / "my rows.csv").write_bytes(text.encode("utf-16"))
    job = draft(lockstep, tmp_path, tmp_path / "my rows.csv", "--label", "outcome")
    drafted = " ".join(job.read_text().split())
    assert 'label { name: "Outcome" positive: ["a"] mean: 0.' in drafted
    assert 'dense { name: "price" standardize: true mean: ' in drafted
    assert 'sparse { name: ["the \\"city\\"", "floor"] rows: 1000 }' in drafted
    assert '"user" differs in nearly every row' in drafted
    assert '"same" never varies' in drafted
    assert "100 positive" in lockstep("check", job).stdout


def test_init_says_what_it_cannot_decide(lockstep, tmp_path):
    rows = tmp_path / "rows.csv"
    rows.write_text("kind,x\na,1\nb,2\nc,3\n")
    assert 'Did you mean "kind"' in lockstep("init", rows, "--label", "knd", status=2).stderr
    assert "--positive" in lockstep("init", rows, "--label", "kind", status=2).stderr
    job = draft(lockstep, tmp_path, rows, "--label", "kind", "--positive", "c")
    assert "1 positive" in lockstep("check", job).stdout


@pytest.mark.parametrize(
    ("name", "label", "found"),
    [
        ("adult/adult.data", "15", "7841 positive"),
        ("paddle/criteo-slot-value/sample_train.txt", "click", 'dense  "dense_feature"'),
        ("paddle/multislot-demo/part-0000", "2", "100 rows"),
        ("paddle/slot-dnn-sample/demo_10", "1", "10 rows"),
    ],
)
def test_init_finds_the_format(lockstep, data_dir, tmp_path, name, label, found):
    job = draft(lockstep, tmp_path, data_dir / name, "--label", label)
    assert found in lockstep("check", job).stdout


def test_init_reads_grouped_thousands_as_run_does_and_takes_no_logarithm_of_times(
    lockstep, tmp_path
):
    prices = ["1.500", "499,5", "2.500,5"] * 100
    rows = [f"{i % 2}\t{price}\t{1767225600.5 + i**6 // 10**9}\n" for i, price in enumerate(prices)]
    (tmp_path / "rows.tsv").write_text("y\tprice\ttime\n" + "".join(rows).replace(".5\n", ",5\n"))
    job = lockstep("init", tmp_path / "rows.tsv", "--label", "y").stdout
    assert 'decimal_mark: ","' in job
    assert 'name: "price" standardize: true mean: 1.5e+03' in job
    assert 'name: "time" standardize' in job


def test_init_standardises_times_that_a_float_cannot_tell_apart(lockstep, tmp_path):
    rows = (f"{i % 2},{1700000000000 + 37 * i},{i / 7}\n" for i in range(1000))
    (tmp_path / "rows.csv").write_text("y,seen,x\n" + "".join(rows))
    job = draft(lockstep, tmp_path, tmp_path / "rows.csv", "--label", "y")
    # Evenly spread values lie within the square root of 3 deviations of their mean.
    assert re.search(r'"seen" +-1.7\d* to 1.7', lockstep("check", job).stdout)


def test_init_says_so_when_no_row_fits_the_header(lockstep, tmp_path):
    rows = (f'"{i}",{i % 2},{i / 7}\n' for i in range(50))
    (tmp_path / "rows.csv").write_text('"y","x"\n' + "".join(rows))
    error = lockstep("init", tmp_path / "rows.csv", "--label", "y", status=2).stderr
    assert "none of the 50 rows" in error


def test_init_does_not_take_amounts_for_categories_or_lists(lockstep, tmp_path):
    rows = (f'{n % 2},{n / 7:.1f}%,"${n * 99:,}.50",{n % 3 * 10}%\n' for n in range(300))
    (tmp_path / "rows.csv").write_text("y,share,price,discount\n" + "".join(rows))
    job = lockstep("init", tmp_path / "rows.csv", "--label", "y").stdout
    assert 'name: ["discount"]' in job
    for name in ("share", "price"):
        assert f'Left out: "{name}" holds numbers with a % or a currency sign' in job


@pytest.mark.parametrize(
    ("option", "column", "words"),
    [("--weight", "city", "holds text"), ("--weight", "Y", "twice"), ("--label", "y", "twice")],
)
def test_init_refuses_a_column_that_cannot_play_its_part(lockstep, job, option, column, words):
    arguments = ["init", job.parent / "parts", "--label", "y", option, column]
    assert words in lockstep(*arguments, status=2).stderr


def test_init_allows_for_the_evaluation_file_s_bad_rows(lockstep, job):
    held_out = job.parent / "eval.csv"
    held_out.write_text("y,x,city\n1,2,Rome\n0,4,Oslo\nend of report\n")
    job = draft(lockstep, job.parent, job.parent / "parts", "--label", "y", "--eval", held_out)
    assert "data.eval: 2 rows and 1 bad row" in lockstep("check", job).stdout


def test_init_then_run_on_adult(lockstep, data_dir, tmp_path):
    train, test = tmp_path / "train.csv", tmp_path / "test.csv"
    train.write_text(ADULT_HEADER + (data_dir / "adult/adult.data").read_text())
    test.write_text(ADULT_HEADER + (data_dir / "adult/adult.test").read_text().split("\n", 1)[1])
    job = draft(lockstep, tmp_path, train, "--label", "income", "--eval", test)
    # AddressSanitizer slows this job down about 40 times.
    patience = {"timeout": 600} if lockstep.is_sanitized else {}
    assert lockstep.train(job, tmp_path / "out", **patience)["eval"]["auc"] > 0.927 - 0.01


def test_init_then_run_on_criteo(lockstep, data_dir, tmp_path):
    lines = (data_dir / "criteo/sample.train").read_text().splitlines(keepends=True)
    train, test = tmp_path / "train.txt", tmp_path / "test.txt"
    train.write_text("".join(lines[:8000]))
    test.write_text("".join(lines[8000:]))
    job = draft(lockstep, tmp_path, train, "--label", "label")
    assert lockstep.train(job, tmp_path / "out", "--eval", test)["eval"]["auc"] > 0.728 - 0.01
