"""Data, checkpoints and published versions in a real object store, on loopback."""

import collections
import contextlib
import gzip
import importlib
import io
import json
import os
import re
import shutil
import signal
import threading
import time
import uuid

import numpy as np
import pyarrow.csv
import pyarrow.parquet
import pytest
import torch_modules
from hourly_logs import Logs, clicks, csv_text, ledger_of, name_of
from local_store import BUCKET, LocalStore, Relay, free_ports
from processes import SLOW, model_of, report_of, state_of, wait_for
from safetensors.numpy import load_file
from sequence_jobs import make_rows, write_rows
from servers import Server
from small_jobs import predict, with_settings
from test_checkpoints import checkpoints
from test_saving import FIRST_ROWS, ROW_BYTES, logs_of
from torch_modules.runs import scores_of


@pytest.fixture(scope="module")
def store(pytestconfig, tmp_path_factory):
    weed = pytestconfig.getoption("weed")
    if not weed:
        pytest.skip("needs SeaweedFS: run scripts/test.sh --with-store")
    with contextlib.closing(LocalStore(weed, tmp_path_factory.mktemp("store"))) as started:
        yield started


@pytest.fixture
def relay(store):
    with contextlib.closing(Relay(store.port)) as started:
        yield started


@pytest.fixture
def place(store, relay, monkeypatch):
    """A folder of the test's own, which commands reach through the relay."""
    for name, value in store.environment(relay.port).items():
        monkeypatch.setenv(name, value)
    return f"s3://{BUCKET}/{uuid.uuid4().hex}"


def refusal_of(sent):
    """What a store answers to a token that has expired."""
    text = b"<Error><Code>ExpiredToken</Code><Message>It has expired.</Message></Error>"
    start = b"HTTP/1.1 403 Forbidden\r\nContent-Length: %d\r\n\r\n" % len(text)
    return start if sent.startswith(b"HEAD") else start + text


def line_of(sent):
    return sent.partition(b"\r\n")[0]


def move_data(host, store, place):
    """Moves the host's CSV files to the store, and has its job read them there."""
    for path in host.folder.glob("part-*.csv"):
        store.put(f"{place}/data/{path.name}", path.read_bytes())
        path.unlink()
    host.job.write_text(host.job.read_text().replace('"part-', f'"{place}/data/part-'))


def lose_output(host):
    """As when a job is started again on another host."""
    host.output = host.output.with_name(host.output.name + "-again")


def stored_manifests(store, place):
    return sorted(name for name in store.sizes(f"{place}/checkpoints") if name.endswith("manifest"))


def as_parquet(text):
    sink = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.csv.read_csv(io.BytesIO(text)), sink, row_group_size=100)
    return sink.getvalue()


@pytest.mark.parametrize(
    ("suffix", "encode", "train", "settings"),
    [
        ("csv", bytes, "", []),
        ("csv", bytes, "{day=1,day 2 é}/part-[0-9].*", ["data.pipe_command=cat -s"]),
        ("csv.gz", gzip.compress, "*/", []),
        ("parquet", as_parquet, "*/*.parquet", ["data.parquet={}"]),
    ],
)
def test_objects_train_the_model_that_files_do(
    host, lockstep, store, relay, place, suffix, encode, train, settings
):
    relay.drop_share = 0.03
    for part, path in enumerate(sorted(host.folder.glob("part-*.csv"))):
        name = f"data/{'day=1' if part < 2 else 'day 2 é'}/part-{part}.{suffix}"
        for written, contents in ((name, encode(path.read_bytes())), ("data/_SUCCESS", b"")):
            (host.folder / written).parent.mkdir(parents=True, exist_ok=True)
            (host.folder / written).write_bytes(contents)
            store.put(f"{place}/{written}", contents)
    scores = []
    for root, output in ((host.folder, host.folder / "disk"), (place, host.output)):
        held_out = f"{root}/data/day=1/part-0.{suffix}"
        files = ["--train", f"{root}/data/{train}", "--eval", held_out]
        report = lockstep.train(host.job, output, *files, *with_settings(*settings), ranks=2)
        assert report["rows"]["trained"] == 3 * 840
        scores.append(lockstep("predict", output, held_out).stdout)
    assert model_of(host.output) == model_of(host.folder / "disk")
    assert scores[0] == scores[1]
    assert relay.dropped > 0


def test_a_listing_has_more_than_one_page_and_a_large_object_is_read_in_ranges(
    host, lockstep, store, relay, place
):
    for number in range(1100):
        store.put(f"{place}/data/_padding-{number}", b"")
    store.put(f"{place}/data/rows.csv", b"y,a,b\n" + b"1,2,3\n0,4,5\n" * 300_000)
    reads = []
    relay.on_request = lambda sent: reads.append(sent) if b"rows.csv HTTP" in sent else None
    files = ["--train", f"{place}/data", *with_settings("epochs=1", "data.batch_size=5000")]
    assert lockstep.train(host.job, host.output, *files, ranks=2)["rows"]["trained"] == 600_000
    gets = [sent.lower() for sent in reads if sent.startswith(b"GET")]
    assert gets
    assert all(b"\nrange: bytes=" in sent for sent in gets)


def test_a_response_that_ends_within_its_headers_is_not_taken_for_an_empty_one(
    host, lockstep, store, relay, place
):
    expected = lockstep.train(host.job, host.folder / "disk", ranks=2)
    move_data(host, store, place)
    seen = collections.Counter()

    def cut(request, response):
        """Of the same requests, every third is cut after its status line."""
        line = request.partition(b"\r\n")[0]
        seen[line] += 1
        is_cut = seen[line] % 3 == 1 and line.startswith((b"GET", b"HEAD"))
        return response.index(b"\r\n") + 2 if is_cut and response.startswith(b"HTTP") else None

    relay.cut_response = cut
    report = lockstep.train(host.job, host.output, "--set", f"store={place}/run", ranks=2)
    assert (report["rows"], report["restarts"]) == (expected["rows"], 0)
    assert model_of(host.output) == model_of(host.folder / "disk")


def test_a_read_of_a_few_bytes_is_retried_after_an_error(host, store, relay, place):
    """The error's text is longer than what was asked for."""
    text = b"<Error><Code>SlowDown</Code><Message>Reduce your request rate.</Message></Error>"
    refused = set()

    def refuse(sent):
        asked = re.match(rb"GET (\S+\.piece) .*\nrange: (\S+)", sent, re.S | re.I)
        if not asked or asked.groups() in refused:
            return None
        refused.add(asked.groups())
        return b"HTTP/1.1 503 Slow Down\r\nContent-Length: %d\r\n\r\n%s" % (len(text), text)

    relay.on_request = refuse
    host.run("--set", f"store={place}").wait()
    assert refused
    assert report_of(host.output)["restarts"] == 0


def test_init_drafts_a_job_for_objects(host, lockstep, store, place):
    store.put(f"{place}/clicks.csv", csv_text(clicks(0)).encode())
    job = lockstep("init", f"{place}/clicks.csv", "--label", "clicked").stdout
    assert f'train: "{place}/clicks.csv"' in job


def test_a_table_s_log_decides_which_objects_are_its_rows(host, lockstep, store, place):
    for name in ("old", "new"):
        store.put(f"{place}/{name}.parquet", as_parquet((host.folder / "part-1.csv").read_bytes()))
    log = [{"add": {"path": "new.parquet"}}]
    store.put(f"{place}/_delta_log/{0:020}.json", "\n".join(map(json.dumps, log)).encode())
    files = ["--train", place, "--eval", place, "--set", "data.parquet={}"]
    assert lockstep.train(host.job, host.output, *files)["rows"]["trained"] == 3 * 180


@pytest.mark.parametrize("change", ["edit", "shorten", "remove"])
def test_an_object_that_changes_under_a_job_is_noticed(host, store, place, change):
    move_data(host, store, place)
    run = host.run(*SLOW)
    host.training()
    path = f"{place}/data/part-2.csv"
    text = store.get(path)
    if change == "remove":
        store.remove(path)
    else:
        store.put(path, text.replace(b"\n1,", b"\n0,") if change == "edit" else text[:100])
    assert f"{path} changed while the job was reading it" in run.wait(2)


def test_a_job_in_the_store_survives_a_kill_and_the_loss_of_its_folder(
    host, lockstep, store, relay, place, unbroken
):
    move_data(host, store, place)
    relay.drop_share = 0.01
    settings = [*SLOW, *with_settings(f"store={place}/run", "checkpoint.every_steps=10")]
    host.run(*settings)
    wait_for(lambda: len(checkpoints(host.output)) == 2)
    host.close()
    assert not list(host.output.glob("**/*.piece"))
    first = host.output
    lose_output(host)
    host.open_gate()
    text = host.run(*settings).wait()
    assert "resuming from the checkpoint at step" in text
    unbroken.check(host.output)
    assert store.get(f"{place}/run/model.safetensors") == model_of(host.output)
    assert (
        len(store.sizes(f"{place}/run/pieces")) == len(stored_manifests(store, f"{place}/run")) == 2
    )
    assert state_of(lockstep, checkpoints(host.output)[-1])

    # The first folder's checkpoints are long gone from the store.
    host.output = first
    assert "damaged" not in host.run(*settings).wait()
    assert model_of(first) == model_of(unbroken.output)
    for path in [*host.folder.glob("*.log"), *first.glob("**/*")]:
        for secret in (store.key, store.secret) if path.is_file() else ():
            assert secret.encode() not in path.read_bytes(), path


@pytest.mark.parametrize("held", [b".piece", b".manifest"])
def test_a_rank_that_was_cut_off_commits_nothing(host, store, relay, place, unbroken, held):
    """Its request reaches the store only after another run has taken over, and has stopped."""
    settings = [*SLOW, *with_settings(f"store={place}", "checkpoint.every_steps=50")]
    is_held, may_pass = threading.Event(), threading.Event()

    def hold(sent):
        if sent.startswith(b"PUT") and held in sent.partition(b"\n")[0] and not is_held.is_set():
            is_held.set()
            may_pass.wait(150)

    relay.on_request = hold
    cut_off = host.run(*settings)
    assert is_held.wait(150)
    trainer = host.training()["ranks"][0]["pid"]
    lose_output(host)
    successor = host.run(*settings)
    host.training()
    os.kill(successor.pid, signal.SIGTERM)
    successor.wait(4)
    stopped_at = report_of(host.output)["steps"]
    before = store.sizes(place)

    may_pass.set()
    assert f"another run has taken over {place}" in cut_off.wait(3)
    assert not os.path.exists(f"/proc/{trainer}")
    assert store.sizes(place).items() >= before.items()
    lose_output(host)
    host.open_gate()
    assert stopped_at < 50
    assert f"from the checkpoint at step {stopped_at}\n" in host.run(*settings).wait()
    assert model_of(host.output) == model_of(unbroken.output)


def test_a_restart_does_not_take_the_store_back(host, store, relay, place, unbroken):
    settings = [*SLOW, *with_settings(f"store={place}", "checkpoint.every_steps=10")]
    cut_off = host.run(*settings)
    trainer = host.training()["ranks"][0]["pid"]
    may_pass = threading.Event()
    relay.on_request = lambda _: may_pass.wait(150)
    os.kill(trainer, signal.SIGKILL)
    lose_output(host)
    successor = host.run(*settings, **store.environment())
    host.training()
    may_pass.set()
    assert f"another run has taken over {place}" in cut_off.wait(3)
    host.open_gate()
    successor.wait()
    assert model_of(host.output) == model_of(unbroken.output)


def test_a_store_that_is_down_costs_no_checkpoint(host, store, relay, place, unbroken, monkeypatch):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "2")
    saving = with_settings(f"store={place}", "checkpoint.every_steps=10", "recovery.max_restarts=1")
    run = host.run(*SLOW, *saving)
    wait_for(lambda: checkpoints(host.output))
    relay.drop_share = 1
    assert f"the store fails to answer for {place}" in run.wait(3)
    relay.drop_share = 0
    host.open_gate()
    text = host.run(*SLOW, *saving).wait()
    assert "resuming from the checkpoint" in text
    assert "damaged" not in text
    assert model_of(host.output) == model_of(unbroken.output)


def test_a_missing_piece_falls_back_to_the_checkpoint_before(host, store, place):
    settings = with_settings(f"store={place}", "checkpoint.every_steps=10")
    host.run(*settings).wait()
    expected = model_of(host.output)
    store.remove(f"{place}/pieces/{max(store.sizes(f'{place}/pieces'))}")
    lose_output(host)
    assert "are trained again" in host.run(*settings).wait()
    assert model_of(host.output) == expected


def test_pieces_that_come_late_cost_no_checkpoint(host, store, place):
    logs = logs_of(host, 3)
    logs.run(1, f"store={place}")
    paths = [f"{place}/pieces/{name}" for name in store.sizes(f"{place}/pieces")]
    pieces = {path: store.get(path) for path in paths}
    for path in pieces:
        store.remove(path)
    lose_output(host)
    logs.run(2, f"store={place}", status=2)
    for path, contents in pieces.items():
        store.put(path, contents)
    assert "resuming from the checkpoint" in logs.run(2, f"store={place}")


@pytest.mark.parametrize("kind", ["hourly", "early_stopping"])
def test_a_finished_job_that_gains_a_store_no_longer_needs_its_folder(host, place, kind):
    settings = ["early_stopping=patience: 2", "optimizer.adam.learning_rate=0.5", "epochs=30"]
    if kind == "hourly":
        logs_of(host, 2)
        settings = [f"partitions.last={name_of(1)}"]
    host.run(*with_settings(*settings)).wait()
    expected = model_of(host.output)
    host.run(*with_settings(*settings, f"store={place}")).wait()
    lose_output(host)
    assert "resuming" in host.run(*with_settings(*settings, f"store={place}")).wait()
    assert model_of(host.output) == expected


def test_the_stored_model_stays_readable_while_its_job_changes(host, lockstep, place):
    logs = Logs(host)
    rows = logs.write(0)
    logs.run(0, f"store={place}")
    scores = lockstep("predict", place, rows).stdout
    lose_output(host)
    job = host.job.read_text()
    host.job.write_text(job.replace('["price", "age"]', '"price"'))
    logs.run(0, f"store={place}", "warm_start_partial=true", status=2)
    assert lockstep("predict", place, rows).stdout == scores
    host.job.write_text(job)
    logs.write(1)
    lose_output(host)
    logs.run(1, f"store={place}")


def test_a_queued_job_does_not_adopt_the_results_of_the_one_before(host, store, place):
    host.coordinator()
    host.submit("--set", f"store={place}")
    second = host.folder / "second"
    host.submit(*with_settings(f"store={place}", "seed=5"), output=second)
    host.worker()
    assert "holds another job" in host.status(lambda it: it["state"] == "FAILED")["message"]
    assert store.get(f"{place}/model.safetensors") == model_of(host.output)


def test_an_hourly_job_follows_and_publishes_in_the_store(host, lockstep, store, place):
    logs = logs_of(host, 5)
    kept = ["checkpoint.keep=2", "partitions.base_every=2", "strategy.tables=SHARDED"]
    logs.run(4, *kept, ranks=2)
    expected = host.output
    for path in (host.folder / "logs").glob("*/*/part-0.csv"):
        hour = f"{place}/{path.parent.relative_to(host.folder)}"
        store.put(f"{hour}/{path.name}", path.read_bytes())
        store.put(f"{hour}/_SUCCESS", b"")
    settings = [*kept, f"partitions.folder={place}/logs", f"store={place}/run"]
    lose_output(host)
    logs.run(1, *settings, ranks=2)
    assert sum(store.sizes(f"{place}/run/pieces").values()) < 1.1 * (FIRST_ROWS + 6007) * ROW_BYTES
    lose_output(host)
    logs.run(4, *settings, ranks=2)
    assert model_of(host.output) == model_of(expected)
    assert ledger_of(host.output).keys() == ledger_of(expected).keys()

    # The new folder began with a base of its own, so versions go up and old ones go.
    versions = sorted({name.partition("/")[0] for name in store.sizes(f"{place}/run/published")})
    assert versions == ["000003-base", "000004-delta", "000005-base", "000006-delta"]
    lockstep("merge", f"{place}/run", "--to", host.folder / "merged")
    assert model_of(host.folder / "merged") == model_of(expected)
    rows = host.folder / "logs" / name_of(1) / "part-0.csv"
    assert (
        lockstep("predict", f"{place}/run", rows).stdout
        == lockstep("predict", expected, rows).stdout
    )


def test_a_server_follows_the_store(host, lockstep, place):
    logs = Logs(host)
    rows = logs.write(0)
    logs.run(0, f"store={place}")
    server = Server(host, place)
    logs.write(1)
    logs.run(1, f"store={place}")
    wait_for(lambda: server.version() == 2)
    expected = predict(lockstep, host.output, rows)
    assert server.score(clicks(0))[1][:, 0] == pytest.approx(expected, abs=1e-6)


def test_an_imported_hourly_job_is_killed_resumed_on_other_ranks_and_served(
    host, lockstep, ask_torch, store, place
):
    assert ask_torch("export", "jobs.transformer", host.folder) is None
    host.job = host.folder / "job.pbtxt"
    rows = [
        row | {"user": row["user"] * 10**17 + number // 120}
        for number, row in enumerate(torch_modules.make_rows(360))
    ]
    for hour in range(3):
        text = "".join(json.dumps(row) + "\n" for row in rows[120 * hour :][:120])
        store.put(f"{place}/logs/{name_of(hour)}/part-0.jsonl", text.encode())
    settings = with_settings(
        'torch.growing_table=["users.weight", "items.weight"]',
        "strategy.tables=SHARDED",
        "data.lanes=6",
        "data.batch_size=24",
        # Adam would magnify the rounding of gradients that are zero, such as the keys' bias has.
        "optimizer=adagrad { learning_rate: 0.05 initial_accumulator: 0.1 }",
        f'partitions={{ folder: "{place}/logs" poll_seconds: 0.05 settle_seconds: 0 }}',
        f"partitions.last={name_of(2)}",
    )
    stored = [*settings, *with_settings(f"store={place}/run", "checkpoint.every_steps=2")]

    def finish_hour(hour):
        store.put(f"{place}/logs/{name_of(hour)}/_SUCCESS", b"")

    # The job cannot end before the last marker is there, so both kills find it running.
    finish_hour(0)
    host.run(*stored)
    os.kill(host.training()["ranks"][1]["pid"], signal.SIGKILL)
    finish_hour(1)
    host.training(generation=2, step=8)
    host.close()
    lose_output(host)
    server = Server(host, f"{place}/run")
    finish_hour(2)
    assert "resuming from the checkpoint" in host.run(*stored, ranks=3).wait()

    unbroken = host.folder / "unbroken"
    assert report_of(host.output)["rows"] == lockstep.train(host.job, unbroken, *settings)["rows"]
    ours, expected = (load_file(it / "model.safetensors") for it in (host.output, unbroken))
    assert ours.keys() == expected.keys()
    assert set(ours["users.weight/keys"].tolist()) == {row["user"] for row in rows}
    for name, values in expected.items():
        np.testing.assert_allclose(ours[name], values, rtol=0, atol=1e-5, err_msg=name)

    newest = int(max(store.sizes(f"{place}/run/published"))[:6])
    wait_for(lambda: server.version() == newest)
    columns = {name: [row[name] for row in rows] for name in ("user", "item", "history")}
    assert server.score(columns)[1] == pytest.approx(
        scores_of(lockstep, host.output, rows), abs=1e-6
    )


def test_a_server_asks_once_whether_a_version_is_whole_and_outlasts_a_refusal(host, relay, place):
    logs = logs_of(host, 3)
    logs.run(1, f"store={place}")
    server = Server(host, place)
    lines = []

    def refuse(sent):
        lines.append(line_of(sent))
        is_refused = re.match(rb"GET \S+/000003-delta/delta", sent)
        return refusal_of(sent) if is_refused else None

    relay.on_request = refuse
    wait_for(lambda: sum(b"list-type" in line for line in lines) >= 3)
    assert not [line for line in lines if b"000001-base" in line]
    logs.run(2, f"store={place}")
    wait_for(lambda: "version 3 is skipped" in server.log())
    assert server.version() == 2
    relay.on_request = lambda _: None
    wait_for(lambda: server.version() == 3)


def test_a_delta_that_fails_midway_is_never_served(host, store, relay, place):
    """Its rows are written, and then the catalogue cannot be looked at."""
    items = "".join(f"{item}\n" for item in ["item", *range(30)])
    store.put(f"{place}/items.csv", items.encode())
    host.job.write_text(f"""
        data {{ csv {{}} sequence {{ name: "items" max_length: 4 }} items: "{place}/items.csv" }}
        model {{ sasrec {{ sequence: "items" embedding_dim: 8 }} softmax {{ negatives: 5 }} }}
        partitions {{ folder: "logs" poll_seconds: 0.02 last: "{name_of(1)}" }}
    """)
    for hour in range(2):
        (folder := host.folder / "logs" / name_of(hour)).mkdir(parents=True)
        write_rows(folder / "part-0.csv", make_rows(200, hour, 4), ["user", "items"])
        (folder / "_SUCCESS").touch()
    host.run(ranks=1).wait()
    server = Server(host, host.output, "--top", 3, "--at", 1)
    rows = {"items": [["1", "2"]]}

    relay.on_request = refusal_of
    assert server.ask("DELETE", "/v2/models/model/pin")[0] == 200
    wait_for(lambda: "version 2 failed midway" in server.log())
    assert server.ask("GET", "/v2/health/ready")[0] == 503
    relay.on_request = lambda _: None
    wait_for(lambda: server.version() == 2)
    expected = Server(host, host.output, "--top", 3).outputs(rows)[1]["scores"]
    assert server.outputs(rows)[1]["scores"] == pytest.approx(expected, abs=1e-6)


def test_an_upload_that_cannot_be_aborted_is_not_completed(host, store, relay, place):
    lines = []

    def refuse(sent):
        """Once the model's upload has begun, the job cannot check its claim, and gives up."""
        has_begun = any(b"model.safetensors?uploads" in line for line in lines)
        lines.append(line_of(sent)[:500])
        return refusal_of(sent) if has_begun and sent.startswith((b"GET ", b"DELETE ")) else None

    relay.on_request = refuse
    logs = Logs(host)
    host.job.write_text(host.job.read_text().replace("rows: 1000", "rows: 4000000"))
    logs.write(0)
    logs.run(0, f"store={place}", status=2)
    assert any(line.startswith(b"DELETE") and b"uploadId" in line for line in lines)
    assert not [name for name in store.sizes(place) if name.endswith("model.safetensors")]


def test_a_slow_look_at_past_partitions_can_be_stopped_and_misses_nothing(
    host, store, relay, place
):
    hours = 12

    def put(hour, name, seed):
        store.put(f"{place}/{name_of(hour)}/{name}", csv_text(clicks(seed, 50)).encode())
        store.put(f"{place}/{name_of(hour)}/_SUCCESS", b"")

    for hour in range(hours):
        put(hour, "part-0.csv", hour)
    logs = Logs(host)
    settings = [
        f"partitions.folder={place}",
        "partitions.settle_seconds=0",
        "partitions.guard=false",
    ]
    logs.run(hours - 1, *settings)
    put(hours - 1, "late.csv", hours)
    lines = []

    def delay(sent):
        lines.append(line_of(sent))
        time.sleep(0.4 if b"/_SUCCESS" in lines[-1] else 0)

    relay.on_request = delay
    run = host.run(*with_settings(*settings), ranks=1)
    wait_for(lambda: any(f"{name_of(2)}/_SUCCESS".encode() in line for line in lines))
    os.kill(run.pid, signal.SIGTERM)
    run.wait(4)
    assert not any(b"late.csv" in line for line in lines)
    # Only the folders above the partitions are asked for a table's log, and none of them again.
    probes = collections.Counter(line for line in lines if b"_delta_log" in line)
    assert probes and max(probes.values()) <= 4
    assert not [line for line in probes if re.search(rb"03-01(/|%2F)\d", line)]

    logs.run(hours - 1, *settings)
    assert report_of(host.output)["rows"]["trained"] == 50 * (hours + 1)


def test_python_reads_data_and_models_in_the_store(host, store, place, site, monkeypatch):
    pytest.importorskip("tqdm")
    monkeypatch.syspath_prepend(site)
    package = importlib.import_module("lockstep")
    store.put(rows := f"{place}/rows.csv", (local := host.folder / "part-0.csv").read_bytes())
    options = {"set": {"store": f"{place}/run"}, "device": "cpu", "progress": False}
    model = package.run(host.job, train=rows, **options)
    assert package.load(f"{place}/run").predict(rows).tolist() == model.predict(local).tolist()


def test_rows_that_are_added_to_a_trained_object_are_trained_once(host, store, place):
    logs = Logs(host)
    text = csv_text(clicks(0))
    cut = text.index("\n", len(text) // 2) + 1
    path = f"{place}/{name_of(0)}/part-0.csv"
    for contents in (text[:cut], text):
        store.put(path, contents.encode())
        store.put(f"{place}/{name_of(0)}/_SUCCESS", b"")
        logs.run(0, f"partitions.folder={place}", "partitions.settle_seconds=0")
    assert report_of(host.output)["rows"]["trained"] == 1000


def test_a_warm_start_and_the_best_model_come_from_the_store(host, lockstep, store, place):
    stopping = with_settings(f"store={place}", "early_stopping=patience: 2", "epochs=30")
    assert lockstep.train(host.job, host.output, *stopping)["early_stopping"]
    expected = model_of(host.output)
    shutil.rmtree(host.output)
    lockstep.train(host.job, host.output, *stopping)
    assert model_of(host.output) == expected
    warm = with_settings(f"warm_start={place}", "optimizer.adam.learning_rate=0")
    lockstep.train(host.job, host.folder / "warm", *warm)
    assert model_of(host.folder / "warm") == expected


def test_another_job_s_store_is_left_alone(host, store, place):
    host.run("--set", f"store={place}").wait()
    before = store.sizes(place)
    lose_output(host)
    assert f"{place} holds another job" in host.run(
        *with_settings(f"store={place}", "seed=5")
    ).wait(2)
    assert store.sizes(place) == before


def test_faults_of_a_path_or_of_the_credentials_are_named(
    host, lockstep, store, place, monkeypatch
):
    move_data(host, store, place)

    def refusal(*arguments, status=2):
        text = lockstep("run", host.job, "--output", host.output, *arguments, status=status).stderr
        assert store.secret not in text
        assert store.key not in text
        return text

    assert 'Did you mean "data"' in refusal("--train", f"{place}/date")
    assert "s3://no-such-bucket/a.csv" in refusal("--train", "s3://no-such-bucket/a.csv")
    assert "is within" in refusal("--train", place, "--set", f"store={place}/run")
    assert "must be a path such as s3://" in refusal("--set", "store=elsewhere")
    login = f"{store.key}:{store.secret}@{BUCKET}/a"
    for path in (f"s3://{login}", f"s3a://{login}", f"{place}?Signature={store.secret}"):
        for field in ("data.train", "store", "warm_start"):
            assert "Credentials go in AWS_ACCESS_KEY_ID" in refusal("--set", f"{field}={path}")
    assert '"store"' in refusal("--set", f"stor=s3://{login}")
    assert "set the job's `store`" in lockstep("run", host.job, "--output", place, status=2).stderr
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    assert "Check AWS_ACCESS_KEY_ID" in refusal()
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "2")
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{free_ports(1)[0]}")
    assert "Check that it is up" in refusal(status=3)
    assert not host.output.exists()


def test_a_daemon_with_a_root_keeps_its_credentials_to_itself(host, place):
    host.coordinator("--root", host.folder)
    assert "was started with --root" in host.submit("--set", f"store={place}", status=2).stderr
