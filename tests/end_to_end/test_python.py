"""The Python package, from the checkout. scripts/test_wheel.sh tries it from its wheel."""

import gc
import importlib
import json
import logging
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from processes import model_of, report_of, wait_for, write_job
from sequence_jobs import MAX_LENGTH, make_rows, write_rows
from sequence_jobs import write_job as write_sequence_job

pd = pytest.importorskip("pandas")
pl = pytest.importorskip("polars")
pa = pytest.importorskip("pyarrow")
pytest.importorskip("tqdm")

QUICK = {"set": {"epochs": 3, "model.ensemble": 1}, "device": "cpu", "progress": False}


@pytest.fixture(scope="module")
def package(lockstep, site):
    if "parquet: available" not in lockstep("--version").stdout:
        pytest.skip("needs the Parquet module")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(site)
        return importlib.import_module("lockstep")


def clicks(rows, seed):
    rng = np.random.default_rng(seed)
    ad, price = rng.integers(6, size=rows), rng.normal(size=rows).round(3)
    frame = pd.DataFrame({"ad": [f"ad é{n}" for n in ad], "price": price})
    frame["noise"] = rng.choice(["x", "y", "z"], rows)
    frame["clicked"] = (rng.random(rows) < 1 / (1 + np.exp(2.5 - ad - price))).astype(int)
    frame.loc[::17, "price"] = np.nan
    return frame


TRAIN, TEST = clicks(3000, 1), clicks(500, 2)


def auc_of(labels, scores):
    above = scores[labels == 1][:, None] - scores[labels == 0][None, :]
    return np.mean((above > 0) + 0.5 * (above == 0))


@pytest.fixture(scope="module")
def model(package, tmp_path_factory):
    output = tmp_path_factory.mktemp("python") / "-a model"
    return package.fit(TRAIN, label="clicked", eval=TEST, output=output, **QUICK)


def test_fit_trains_what_the_commands_train(model, lockstep, tmp_path):
    TRAIN.to_parquet(tmp_path / "train.parquet")
    TEST.to_parquet(tmp_path / "test.parquet")
    init = ["init", "train.parquet", "--label", "clicked", "--eval", "test.parquet"]
    (tmp_path / "job").write_text(lockstep(*init, cwd=tmp_path).stdout)
    lockstep.train(tmp_path / "job", tmp_path / "out", "--set=epochs=3", "--set=model.ensemble=1")
    assert model_of(model.path) == model_of(tmp_path / "out")
    assert model.report["eval"] == report_of(tmp_path / "out")["eval"]
    assert not list(model.path.rglob("*.parquet"))


def test_scores_and_metrics_agree_with_numpy(package, model):
    scores = model.predict(TEST.drop(columns="clicked"))
    assert (scores.shape, scores.dtype) == ((500,), np.float32)
    auc = auc_of(TEST.clicked.to_numpy(), scores)
    assert auc > 0.8
    metrics = package.load(model.path).evaluate(TEST, by="noise")
    assert metrics["auc"] == pytest.approx(auc, abs=1e-3)
    assert {s["value"]: s["rows"] for s in metrics["slices"]} == dict(TEST.noise.value_counts())
    assert model.importance(TEST)["inputs"][-1]["name"] == "noise"


def test_every_kind_of_frame_gets_the_scores_of_the_csv_file(model, tmp_path):
    TEST.to_csv(tmp_path / "test.csv", index=False)
    expected = model.predict(tmp_path / "test.csv")
    for data in [
        TEST,
        TEST[TEST.columns[::-1]].astype({"ad": "category"}).set_index(TEST.index[::-1] * 3),
        pl.from_pandas(TEST),
        pl.from_pandas(TEST).cast({"ad": pl.Categorical}),
        pa.Table.from_pandas(TEST),
        [TEST[:100], pl.from_pandas(TEST[100:])],
    ]:
        np.testing.assert_array_equal(model.predict(data), expected)
    assert model.predict(TEST[:0]).shape == (0,)


def test_several_labels_and_an_index_that_leaks(package):
    chance = np.random.default_rng(3).normal(size=len(TRAIN))
    frame = TRAIN.assign(**{"-cheap": (TRAIN.price < chance).astype(int)})
    frame.index = pd.Index(frame.clicked.map({0: "no", 1: "yes"}), name="leak")
    model = package.fit(frame, label=["clicked", "-cheap"], **QUICK)
    assert "leak" not in model.job
    scores = model.predict(TEST)
    assert scores.shape == (500, 2)
    assert auc_of((TEST.price < 0).to_numpy(), scores[:, 1]) > 0.9

    folder = model.path
    del model
    gc.collect()
    assert not folder.exists()


def test_settings_take_python_values_and_relative_paths(package, model, tmp_path, monkeypatch):
    monkeypatch.chdir(model.path.parent)
    fields = {
        "epochs": np.int64(1),
        "warm_start": model.path.name,
        "warm_start_partial": True,
        "model.deepfm.hidden": (16, 4),
        "optimizer": "sgd { learning_rate: 0.25 }",
        "data.label.positive": ['y"é\\s'],
    }
    frame = TRAIN.assign(clicked=TRAIN.clicked.map({0: "no", 1: 'y"é\\s'}))
    tuned = package.fit(frame, label="clicked", output=tmp_path, **{**QUICK, "set": fields})
    for text in [
        "hidden: 16\n    hidden: 4\n",
        "learning_rate: 0.25",
        f'warm_start: "{model.path}',
    ]:
        assert text in tuned.job
    assert tuned.report["train"]["rows"] > 2000


def test_a_layer_of_width_one_keeps_its_axis(package, tmp_path):
    (tmp_path / "job").write_text("""
        data { parquet {} label { name: "clicked" } dense { name: "price" } }
        model { layer { dense {} } layer { name: "last" linear { width: 1 } } }""")
    model = package.run(tmp_path / "job", train=TRAIN, device="cpu", progress=False)
    assert model.predict(TEST, layer="last").shape == (500, 1)


@pytest.mark.parametrize("kind", [str, Path])
def test_results_cannot_be_written_to_a_store(package, model, tmp_path, monkeypatch, kind):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(package.InputError, match="`output` must be on a disk"):
        package.fit(TEST, label="clicked", output=kind("s3://bucket/out"), **QUICK)
    with pytest.raises(package.InputError, match="`to` must be on a disk"):
        model.export(kind("s3://bucket/served"))
    assert not list(tmp_path.iterdir())


def test_export(model, tmp_path):
    assert (model.export(tmp_path / "served") / "model.onnx").exists()


def test_failures_raise_the_commands_message(package, model, tmp_path):
    for call, words in [
        (lambda: package.fit(TRAIN, label="clickd", **QUICK), 'Did you mean "clicked"'),
        (lambda: model.predict(TEST.drop(columns="ad")), '^data.parquet.*"ad"'),
        (lambda: model.predict(TEST.to_numpy()), "`data` cannot be read.*ndarray"),
        (lambda: model.predict(TEST.assign(ad=[1, "a"] * 250)), "column ad"),
        (lambda: model.predict(TEST, set={"data": {"a": 1}}), "one by one"),
        (lambda: model.predict([]), "empty list"),
        (lambda: package.load(tmp_path / "none"), "there is no"),
        (lambda: package.load(tmp_path).report, "has no report.json"),
        (lambda: package.fit(TEST, label="clicked", output=model.path, **QUICK), "--output"),
    ]:
        with pytest.raises(package.InputError, match=words):
            call()
    with pytest.raises(package.RunError, match="learning rate"):
        rate = {"optimizer": "sgd { learning_rate: 1e30 }"}
        package.run(write_job(tmp_path), **{**QUICK, "set": rate})


def test_warnings_reach_the_log(package, caplog):
    with caplog.at_level(logging.WARNING, "lockstep"):
        package.fit(TRAIN.assign(bought=TRAIN.clicked), label="clicked", **QUICK)
    assert any("bought" in record.message for record in caplog.records)


SCRIPT = """
import sys, lockstep
slow = {"data.pipe_command": "test -e gate || sleep 0.2; cat", "epochs": 40}
try:
    lockstep.run("job.txt", output="out", set=slow, device="cpu", ranks=2)
except KeyboardInterrupt:
    sys.exit(77)
"""


@pytest.mark.parametrize("how", ["terminal", "kernel", "killed"])
def test_an_interrupted_run_saves_stops_and_resumes(site, unbroken, tmp_path, how):
    write_job(tmp_path)
    environment = {**os.environ, "PYTHONPATH": str(site)}
    shown = tmp_path / "shown"

    def start():
        with shown.open("w") as log:
            return subprocess.Popen(
                [sys.executable, "-c", SCRIPT],
                cwd=tmp_path,
                env=environment,
                stderr=log,
                start_new_session=True,
                # A shell ignores SIGINT in what it runs in the background.
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )

    python = start()
    try:
        wait_for(lambda: "rows/s" in shown.read_text())
        if how == "terminal":
            os.killpg(python.pid, signal.SIGINT)
        else:
            python.send_signal(signal.SIGINT if how == "kernel" else signal.SIGKILL)
        assert python.wait(60) == (-signal.SIGKILL if how == "killed" else 77)
        report = tmp_path / "out/report.json"
        wait_for(report.exists)
        assert json.loads(report.read_text())["state"] == "STOPPED"
        assert list(tmp_path.glob("out/checkpoints/step-*"))

        (tmp_path / "gate").touch()
        # The killed script's run may still hold the folder.
        wait_for(lambda: start().wait(120) == 0)
    finally:
        python.kill()
    assert "100%" in shown.read_text()
    unbroken.check(tmp_path / "out")


def test_the_environment_names_another_program(package, model, lockstep, tmp_path, monkeypatch):
    monkeypatch.setenv("LOCKSTEP_PROGRAM", str(tmp_path / "built"))
    with pytest.raises(package.LockstepError, match=r"no program at .*built"):
        model.predict(TEST)
    (tmp_path / "built").symlink_to(lockstep.path)
    assert len(model.predict(TEST)) == len(TEST)


def test_recommend_gives_the_commands_items(package, lockstep, tmp_path):
    job, _ = write_sequence_job(tmp_path, "sasrec", growing=True, lane_rows=[100])
    model = package.run(job, output=tmp_path / "out", device="cpu", progress=False)
    rows = make_rows(9, 3, MAX_LENGTH)
    printed = lockstep("recommend", model.path, write_rows(tmp_path / "rows.csv", rows), "--top=4")
    items = model.recommend(pd.DataFrame(rows), top=4)
    assert items == [line.split("\t") for line in printed.stdout.splitlines()] and len(items) == 9
    assert model.predict(pd.DataFrame(rows), layer="user").shape[0] == 9
    stock = pd.DataFrame({"item": items[0][:2]})
    assert model.recommend(pd.DataFrame(rows), items=stock)[0] == items[0][:2]
    assert (model.export(tmp_path / "served", layer="user") / "model.onnx").exists()
