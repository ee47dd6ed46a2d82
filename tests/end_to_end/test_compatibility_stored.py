"""What every release stored opens whole."""

import csv
import json
import re

import numpy as np
import pytest
from processes import state_of
from releases import RELEASES
from safetensors.numpy import load_file
from small_jobs import sigmoid

xxhash = pytest.importorskip("xxhash")
workspaces = pytest.importorskip("workspace")

RUNS = ["fixed", "growing"]
LAST_HOUR = "2026-03-01/03"


@pytest.fixture(params=RELEASES, ids=lambda release: release.name)
def space(request, lockstep):
    with workspaces.workspace(lockstep.path) as made:
        made.restore(request.param / "stored")
        yield made


def model_in(space, folder):
    return load_file(space.root / folder / "model.safetensors")


def last_state_in(lockstep, space, folder):
    return state_of(lockstep, max((space.root / folder).glob("checkpoints/*")))


def check_tensors(got, expected, exactly=True):
    """Further training may round differently on another CPU, but keys and counts must be equal."""
    assert got.keys() == expected.keys()
    for name, tensor in expected.items():
        if exactly or tensor.dtype != np.float32:
            np.testing.assert_array_equal(got[name], tensor, err_msg=name, strict=True)
        else:
            np.testing.assert_allclose(got[name], tensor, 1e-4, 1e-7, err_msg=name, strict=True)


def row_of(tensors, slot, text):
    table, key = tensors[f"embedding/{slot}"], xxhash.xxh3_64_intdigest(text.encode())
    if (keys := tensors.get(f"embedding/{slot}/keys")) is None:
        return table[key % len(table)]
    return table[keys.view(np.uint64) == np.uint64(key)].sum(axis=0)


def check_scores(space, folder):
    """`predict` against the `dnn` of docs/models.md, worked out from the folder's tensors."""
    tensors, job = model_in(space, folder), space.read(f"{folder}/job.pbtxt")
    statistics = dict(re.findall(r"\b(mean|stddev): \[?([-+.\de]+)", job))
    mean, stddev = float(statistics.get("mean", 0)), float(statistics.get("stddev", 1))
    expected = []
    for row in csv.DictReader(space.read("eval.csv").splitlines()):
        price = (np.log1p(float(row["price"])) - mean) / stddev
        x = [*row_of(tensors, "user", row["user"]), *row_of(tensors, "city", row["city"]), price]
        hidden = np.maximum(np.array(x) @ tensors["hidden0/weight"] + tensors["hidden0/bias"], 0)
        expected.extend(sigmoid(hidden @ tensors["output/weight"] + tensors["output/bias"]))
    assert len(set(expected)) > len(expected) / 2
    scores = space.run("predict", folder, "eval.csv", "--device", "cpu").split()
    np.testing.assert_allclose(np.array(scores, float), expected, rtol=1e-5)


@pytest.mark.parametrize("job", ["fixed.pbtxt", "fixed.json", "fixed.pb"])
def test_a_job_in_each_form_is_the_job_that_it_was(space, job):
    assert space.train(job, "fixed") == space.read("fixed/report.json")
    space.train(job, "again", "--set", "checkpoint=every_steps: 11")
    released = set(space.read("fixed/job.pbtxt").splitlines()[1:])
    assert released <= set(space.read("again/job.pbtxt").splitlines())


@pytest.mark.parametrize("run", RUNS)
def test_a_model_scores_as_its_tensors_say(space, run):
    check_scores(space, run)


@pytest.mark.parametrize(
    "folder",
    [it for release in RELEASES for it in sorted(release.glob("stored/scored/*"))],
    ids=lambda it: f"{it.parents[2].name}-{it.name}",
)
def test_a_model_scores_as_its_release_did(lockstep, folder):
    released = json.loads((folder / "predict.json").read_text())
    with workspaces.workspace(lockstep.path) as space:
        space.restore(folder.parents[1])
        scores = space.run("predict", *released["arguments"]).split()
    assert len(set(scores)) >= 20
    np.testing.assert_allclose(*np.array([scores, released["scores"]], float), 1e-4, 1e-6)


@pytest.mark.parametrize("run", RUNS)
def test_a_last_checkpoint_gives_the_model_and_the_report_again(space, run):
    model, report = model_in(space, run), json.loads(space.read(f"{run}/report.json"))
    for name in ("model.safetensors", "report.json"):
        (space.root / run / name).unlink()
    got = json.loads(space.train(f"{run}.pbtxt", run))
    check_tensors(model_in(space, run), model)
    assert (got["steps"], got["rows"]) == (report["steps"], report["rows"])
    assert got["train"]["loss"] == report["train"]["loss"]
    metrics = space.root / run / "metrics.jsonl"
    assert not metrics.exists() or '"loss"' not in metrics.read_text()


@pytest.mark.parametrize("run", RUNS)
def test_a_checkpoint_from_the_middle_of_an_epoch_ends_as_the_unbroken_run_did(
    lockstep, space, run
):
    paused, expected = f"{run}-paused", json.loads(space.read(f"{run}/report.json"))
    got = json.loads(space.train(f"{run}.pbtxt", paused, "--ranks", "2"))
    points = map(json.loads, space.read(f"{paused}/metrics.jsonl").splitlines())
    assert [point["step"] for point in points if "loss" in point] == [
        *range(12, expected["steps"] + 1)
    ]
    check_tensors(model_in(space, paused), model_in(space, run), exactly=False)
    states = [last_state_in(lockstep, space, folder) for folder in (paused, run)]
    check_tensors(*states, exactly=False)
    assert got["rows"] == expected["rows"]
    assert got.get("early_stopping") == expected.get("early_stopping")
    for name, value in expected["train"].items():
        assert got["train"][name] == pytest.approx(value, rel=1e-4), name


def apply_delta(model, delta):
    """As docs/partitions.md tells a server to."""
    for name in [name for name in model if not name.endswith("/keys")]:
        if f"{name}/removed" in delta:
            rows = dict(zip(model[f"{name}/keys"].view(np.uint64), model[name], strict=True))
            rows.update(zip(delta[f"{name}/keys"].view(np.uint64), delta[name], strict=True))
            keys = sorted(set(rows) - set(delta[f"{name}/removed"].view(np.uint64)))
            model[f"{name}/keys"] = np.array(keys, np.uint64).view(np.int64)
            model[name] = np.array([rows[key] for key in keys])
        elif f"{name}/rows" in delta:
            model[name][delta[f"{name}/rows"]] = delta[name]
        else:
            model.update({key: delta[key] for key in (name, f"{name}/keys") if key in delta})


def test_a_base_and_its_deltas_add_up(space):
    model = model_in(space, "hourly/published/000001-base")
    check_scores(space, "hourly/published/000001-base")
    for version in (2, 3):
        delta = load_file(space.root / f"hourly/published/{version:06}-delta/delta.safetensors")
        assert len(delta["embedding/user/removed"]) > 0 and "embedding/city/rows" in delta
        apply_delta(model, delta)
        space.run("merge", "hourly/published", "--to", f"merged-{version}", "--at", str(version))
        check_tensors(model_in(space, f"merged-{version}"), model)
    check_tensors(model_in(space, "hourly"), model)
    check_scores(space, "merged-3")


def test_an_hourly_job_goes_on_from_its_ledger(space):
    ledger = [json.loads(line) for line in space.read("hourly/partitions.jsonl").splitlines()]
    for trained in sorted(space.root.glob("logs/*/*/part.csv"))[:3]:
        trained.unlink()
    report = json.loads(
        space.train("hourly.pbtxt", "hourly", "--set", f"partitions.last={LAST_HOUR}")
    )
    assert (report["rows"]["trained"], report["partitions"]["trained"]) == (64, 4)
    *earlier, last = map(json.loads, space.read("hourly/partitions.jsonl").splitlines())
    assert all(old.items() <= new.items() for old, new in zip(ledger, earlier, strict=True))
    assert last["partition"] == LAST_HOUR
    check_tensors(model_in(space, "hourly"), model_in(space, "hourly-unbroken"), exactly=False)
    assert json.loads(space.run("merge", "hourly", "--to", "merged"))["version"] == 4
    check_tensors(model_in(space, "merged"), model_in(space, "hourly"))


def test_an_hourly_job_is_guarded_by_the_hours_of_its_ledger(space):
    path = space.root / "logs" / LAST_HOUR / "part.csv"
    rows = list(csv.DictReader(path.read_text().splitlines()))
    lines = [rows[0], *((row | {"price": row["price"] + "e6"}).values() for row in rows)]
    path.write_text("".join(",".join(line) + "\n" for line in lines))
    model = model_in(space, "hourly")
    report = space.train("hourly.pbtxt", "hourly", "--set", f"partitions.last={LAST_HOUR}")
    assert json.loads(report)["partitions"]["held"] == 1
    check_tensors(model_in(space, "hourly"), model)


def test_a_coordinator_keeps_its_token_lists_its_jobs_and_runs_its_queue(space):
    def jobs():
        return json.loads(space.run("jobs", "--connect", "state", "--json"))

    released = json.loads(space.read("state/jobs.json"))
    states = [job["state"] for job in released]
    assert states == ["SUCCEEDED", "FAILED", "STARTING", "STOPPED", "QUEUED"]
    with space.coordinator("state"):
        assert set(json.loads(space.read("state/coordinator.json"))["token"]) == {"0"}
        workspaces.wait_for(lambda: jobs()[2]["message"])
        assert all(old.items() <= new.items() for old, new in zip(released, jobs(), strict=True))
        with space.start("worker", "--connect", "state", "--device", "cpu"):
            space.run("submit", "growing.pbtxt", "--connect", "state", "--output", "new", "--wait")
        assert [job["id"] for job in jobs() if job["state"] == "SUCCEEDED"] == [1, 3, 5, 6]
    for output in ("queue/first", "queue/second"):
        check_tensors(model_in(space, output), model_in(space, "new"))


def test_a_programs_checksum_is_computed_as_saved_jobs_have_it(lockstep, tmp_path):
    """The files are no programs, so the run fails, but only once it has saved the job."""
    files = {"main_program": "one", "startup_program": "two"}
    files["trainer_desc"] = 'hogwild_param { skip_ops: "print" }'
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    fields = " ".join(f'{name}: "{name}"' for name in files)
    (tmp_path / "job").write_text(f'paddle {{ {fields} }} data {{ train: "job" }}')
    lockstep("run", tmp_path / "job", "--output", tmp_path / "out", "--device", "cpu", status=2)
    one, two = map(xxhash.xxh3_64_intdigest, (b"one", b"two"))
    expected = xxhash.xxh3_64_hexdigest(f"{one},{two},,print,".encode())
    assert f'program_checksum: "{expected}"' in (tmp_path / "out/job.pbtxt").read_text()
