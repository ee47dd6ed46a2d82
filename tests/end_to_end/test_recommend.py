"""From an event log to recommendations: `init`, `recommend`, `--layer` and `serve --top`."""

import csv
import io
import json
import os
import signal

import numpy as np
import pytest
from hourly_logs import ledger_of, name_of
from processes import model_of, report_of, wait_for
from sequence_jobs import ITEMS, MAX_LENGTH, make_rows, write_job, write_rows
from servers import ROUTES, Server, json_input
from small_jobs import with_settings


def lines_of(result):
    return list(csv.reader(io.StringIO(result.stdout), delimiter="\t"))


def best_items(lockstep, output, path, histories, catalogue, top):
    """From the model's vectors. Gives each row's items, and their scores."""
    users, items = (
        np.array(lines_of(lockstep("predict", output, file, "--layer", layer)), dtype=float)
        for layer, file in [("user", path), ("item", catalogue)]
    )
    names = [line.split(",")[0] for line in catalogue.read_text().splitlines()[1:]]
    scores = users @ items.T
    orders = [
        [at for at in np.argsort(-row, kind="stable") if names[at] not in map(str, history)][:top]
        for row, history in zip(scores, histories, strict=True)
    ]
    return (
        [[names[at] for at in order] for order in orders],
        [row[order] for row, order in zip(scores, orders, strict=True)],
    )


@pytest.fixture(scope="module", params=["sasrec", "hstu", "two_tower"])
def trained(request, lockstep, tmp_path_factory):
    """A folder with the model, and rows of which some have no history and one an unknown item."""
    folder = tmp_path_factory.mktemp(request.param)
    job, _ = write_job(folder, request.param, growing=True, lane_rows=[300])
    lockstep.train(job, folder / "out")
    rows = make_rows(40, 7, MAX_LENGTH)
    next(row for row in rows if row["items"])["items"][0] = "unknown"
    assert min(len(row["items"]) for row in rows) == 0
    assert max(len(row["items"]) for row in rows) > MAX_LENGTH
    write_rows(folder / "rows.csv", rows, ["x", "user", "items", "kinds", "times"])
    return folder, rows


def expected_of(lockstep, trained, top):
    folder, rows = trained
    files = folder / "out", folder / "rows.csv"
    return best_items(lockstep, *files, [row["items"] for row in rows], folder / "items.csv", top)


@pytest.mark.parametrize(("top", "ranks"), [(1, 1), (10, 2), (ITEMS + 5, 1)])
def test_recommend_gives_the_best_unseen_items(lockstep, device, trained, top, ranks):
    folder, rows = trained
    options = ["--top", top, "--keep", "user", "--device", device, "--ranks", ranks]
    lines = lines_of(lockstep("recommend", folder / "out", folder / "rows.csv", *options))
    assert [line[0] for line in lines] == [str(row["user"]) for row in rows]
    assert [line[1:] for line in lines] == expected_of(lockstep, trained, top)[0]


def test_histories_with_another_separator_get_a_warning(lockstep, trained, tmp_path):
    folder, rows = trained
    warning = "the history has no item of the catalogue"
    assert warning not in lockstep("recommend", folder / "out", folder / "rows.csv").stderr
    joined = [
        row
        | {name: it[:1] for name, it in row.items() if isinstance(it, list)}
        | {"items": ["1+2"]}
        for row in rows
        if row["items"]
    ]
    path = write_rows(tmp_path / "rows.csv", joined)
    assert warning in lockstep("recommend", folder / "out", path).stderr


def test_serve_gives_the_best_unseen_items(lockstep, device, host, trained):
    folder, rows = trained
    top = ITEMS - 3
    items, scores = expected_of(lockstep, trained, top)
    assert min(map(len, items)) < top
    server = Server(host, folder / "out", "--top", top, device=device)
    described = json.loads(server.ask("GET", "/v2/models/model")[1])
    assert [it["name"] for it in described["outputs"]] == ["scores", "items"]
    columns = {it["name"]: [row[it["name"]] for row in rows] for it in described["inputs"]}
    for route in ROUTES:
        _, served = server.outputs(columns, route)
        assert served["items"].tolist() == [it + [""] * (top - len(it)) for it in items]
        padded = [[*it, *[np.nan] * (top - len(it))] for it in scores]
        np.testing.assert_allclose(served["scores"], padded, atol=1e-5)
    inputs = [json_input(*column) for column in columns.items()]
    body = {"inputs": inputs, "outputs": [{"name": "items"}]}
    answer = json.loads(server.ask("POST", "/v2/models/model/infer", body)[1])
    assert [it["name"] for it in answer["outputs"]] == ["items"]

    # Each output says for itself whether it is binary.
    for binary in [("scores",), ("items",), ()]:
        body["parameters"] = {"binary_data_output": True}
        body["outputs"] = [
            {"name": name, "parameters": {"binary_data": name in binary}}
            for name in ("scores", "items")
        ]
        with server.connect() as connection:
            connection.request("POST", "/v2/models/model/infer", json.dumps(body))
            response = connection.getresponse()
            length = response.getheader("Inference-Header-Content-Length")
            answer = json.loads(response.read()[: int(length) if binary else None])
        assert tuple(it["name"] for it in answer["outputs"] if "data" not in it) == binary


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("item,kind\n", "has no items"),
        ("3,1\n4,1\n", "must begin with a header"),
        ("count,title,kind\n3,1,1\n", "names the column of the items' ids"),
        ("item,kind\n3,1\n,1\n", "no id in row 2"),
        ("item,kind\n3,1\n4,1\n3,2\n", 'the item "3" twice, in rows 1 and 3'),
    ],
)
def test_a_bad_catalogue_is_named(lockstep, trained, tmp_path, text, words):
    (path := tmp_path / "shop.csv").write_text(text)
    files = trained[0] / "out", trained[0] / "rows.csv"
    message = lockstep("recommend", *files, "--items", path, status=2).stderr
    assert str(path) in message and words in message


def test_a_catalogue_s_ids_are_found_by_name(lockstep, trained, tmp_path):
    (path := tmp_path / "shop.csv").write_text(",Kind,Item\n0,1,777\n,,\n")
    result = lockstep("recommend", trained[0] / "out", trained[0] / "rows.csv", "--items", path)
    assert set(result.stdout.split()) == {"777"}


def test_a_catalogue_is_quoted_as_the_job_says(lockstep, trained, tmp_path):
    (path := tmp_path / "shop.csv").write_text('item,kind,title\n777,1,"12\\" vinyl"\n')
    command = "recommend", trained[0] / "out", trained[0] / "rows.csv", "--items", path
    message = lockstep(*command, status=2).stderr
    assert "backslash_escapes" in message and "max_bad_rows" not in message
    result = lockstep(*command, "--set=data.csv.backslash_escapes=true")
    assert set(result.stdout.split()) == {"777"}


def test_a_ranking_model_cannot_recommend(lockstep, tmp_path):
    job, _ = write_job(tmp_path, "din", lane_rows=[20])
    lockstep.train(job, tmp_path / "out")
    for command in [
        ["recommend", tmp_path / "part-0.gz"],
        ["serve", "--top=3", "--listen=127.0.0.1:0"],
    ]:
        refusal = lockstep(command[0], tmp_path / "out", *command[1:], status=2)
        assert "cannot rank a catalogue" in refusal.stderr


def walks(users, seed):
    """Each user steps through the items by 1 or by 7."""
    random = np.random.default_rng(seed)
    return {
        f"user {user}": [
            f"film|{(start + step * at) % 101}" for at in range(random.integers(4, 12))
        ]
        for user, start, step in zip(
            range(users),
            random.integers(101, size=users),
            random.choice([1, 7], users),
            strict=True,
        )
    }


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_init_turns_a_log_into_a_job_that_learns(lockstep, device, tmp_path, suffix):
    histories = walks(400, 0)
    events = [
        {"when": f"2024-03-{at + 1:02} 10:00:00", "who": user, "what": item}
        for user, items in histories.items()
        for at, item in enumerate(items)
    ]
    np.random.default_rng(1).shuffle(events)
    lines = ["when,who,what", *(",".join(it.values()) for it in events)]
    log = tmp_path / f"events.{suffix}"
    log.write_text("\n".join(lines if suffix == "csv" else map(json.dumps, events)))
    folder = tmp_path / "job"
    command = ["init", log, "--user", "who", "--item", "what", "--time", "when", "--to", folder]
    lockstep(*command)
    assert "job.pbtxt exists" in lockstep(*command, status=2).stderr

    def lists_in(name):
        with (folder / name).open() as file:
            return {row["who"]: row["what"].split(";") for row in csv.DictReader(file)}

    assert lists_in("eval.csv") == histories
    assert lists_in("histories.csv") == {user: it[:-1] for user, it in histories.items()}
    assert lists_in("validation.csv") == lists_in("histories.csv")
    assert lists_in("train.csv") == {user: it[:-2] for user, it in histories.items()}

    report = lockstep.train(
        folder / "job.pbtxt", tmp_path / "out", "--set=epochs=30", device=device
    )
    asked = [tmp_path / "out", folder / "histories.csv", "--keep", "who", "--device", device]
    lines = lines_of(lockstep("recommend", *asked))
    hits = np.mean([histories[user][-1] in items for user, *items in lines])
    assert hits == pytest.approx(report["eval"]["hr@10"]) and hits > 0.9


def init_from(lockstep, folder, events, *options, status=0):
    (log := folder / "log.csv").write_text(
        "u,i,t\n" + "".join(f"a,{it}\n" for it in events.split())
    )
    columns = "--user=u", "--item=i", "--time=t"
    return lockstep("init", log, *columns, *options, "--to", folder / "job", status=status).stderr


@pytest.mark.parametrize(
    "events",
    [
        "z,2024-05-03 x,2024-05-01 y,2024-05-02",
        "z,2024-05-03 y,2024-05-03 x,2024-05-01",
        "z,2024-05-01T08:00:00.3 x,2024-05-01T08:00:00.000001 y,2024-05-01T08:00:00.000002",
        "x,1 x,2 y,3 z,4 y,5 z,6",
        f"x,{2**60 + 1} z,{2**60 + 3} y,{2**60 + 2}",
    ],
)
def test_init_gives_each_item_once_in_the_order_of_time(lockstep, tmp_path, events):
    init_from(lockstep, tmp_path, events)
    assert (tmp_path / "job/eval.csv").read_text() == "u,i\na,x|y|z\n"
    assert len(list((tmp_path / "job").iterdir())) == 6


@pytest.mark.parametrize(
    ("events", "words"),
    [
        ("1.1,1 1.10,2 3,3", "are one number"),
        ("x,1.77200E+12 y,1.77201E+12", "lost its last digits"),
    ],
)
def test_init_refuses_what_it_cannot_tell_apart(lockstep, tmp_path, events, words):
    assert words in init_from(lockstep, tmp_path, events, status=2)
    assert not any((tmp_path / "job").iterdir())


def test_a_bad_time_is_a_bad_row(lockstep, tmp_path):
    events = (
        " ".join(f"i{it},{2000 + it // 12}-{it % 12 + 1:02}-01" for it in range(240)) + " x,soon"
    )
    message = init_from(lockstep, tmp_path, events, status=2)
    assert '"soon" is not an ISO 8601 time or a Unix time. Fix it, or skip it' in message
    assert "1 rows were bad" in init_from(lockstep, tmp_path, events, "--max-bad-rows=1")


def test_a_short_row_of_a_log_names_the_option_that_skips_it(lockstep, tmp_path):
    rows = "".join(f"u{it % 9},i{it}\n" for it in range(200))
    (tmp_path / "log.csv").write_text(f"u,i\n{rows}u1\nu1,NA\n")
    init = ["init", tmp_path / "log.csv", "--user", "u", "--item", "i", "--to", tmp_path / "job"]
    assert "or set --max-bad-rows" in lockstep(*init, status=2).stderr
    assert "1 rows were bad; 1 rows lacked" in lockstep(*init, "--max-bad-rows=1").stderr


def test_an_item_in_brackets_is_no_list(lockstep, tmp_path):
    (tmp_path / "log.csv").write_text("u,i\na,x\na,y\na,z\nb,[REC]\nb,x\n")
    lockstep(
        "init", tmp_path / "log.csv", "--user=u", "--item=i", "--to", job := tmp_path / "films"
    )
    lockstep.train(job / "job.pbtxt", output := tmp_path / "out")
    best = lines_of(lockstep("recommend", output, job / "histories.csv"))[1]
    assert set(best) - {""} == {"x", "y", "z"}


@pytest.mark.parametrize("model", ["sasrec", "hstu", "two_tower", "sequence_layers"])
def test_a_killed_job_ends_with_the_same_bytes(lockstep, device, host, model):
    host.job, _ = write_job(host.folder, model, growing=True, lane_rows=[50, 33, 9])
    settings = with_settings(
        "data.pipe_command=test -e gate || sleep 0.2; gzip -dcf",
        "data.shuffle=true",
        "epochs=30",
        "checkpoint.every_steps=3",
    )
    run = host.run(*settings, device=device)
    os.kill(host.training(step=10)["ranks"][1]["pid"], signal.SIGKILL)
    host.training(generation=2)
    host.open_gate()
    run.wait()
    assert report_of(host.output)["restarts"] == 1
    lockstep.train(host.job, host.folder / "unbroken", *settings, device=device, ranks=2)
    assert model_of(host.output) == model_of(host.folder / "unbroken")


def start_hourly_job(host):
    """Gives a function that adds an hour, and a catalogue of so many items."""
    host.job.write_text("""
        data { csv {} sequence { name: "items" max_length: 4 } items: "items.csv" batch_size: 20 }
        model { sasrec { sequence: "items" embedding_dim: 8 } softmax { negatives: 5 } }
        partitions { folder: "logs" poll_seconds: 0.02 grace_seconds: 0 }
    """)
    catalogue = host.folder / "items.csv"

    def add_hour(hour, items):
        write_rows(host.folder / "new.csv", [{"item": it} for it in range(items)], ["item"])
        (host.folder / "new.csv").rename(catalogue)
        (folder := host.folder / "logs" / name_of(hour)).mkdir(parents=True)
        write_rows(folder / "part-0.csv", make_rows(200, hour, 4), ["user", "items"])
        (folder / "_SUCCESS").touch()

    return add_hour


def test_a_new_catalogue_trains_as_it_would_after_a_restart(lockstep, host, tmp_path, device):
    def until(hour):
        softmax = "model.softmax.negatives=0"
        return ["--set", f"partitions.last={name_of(hour)}", "--set", softmax]

    add_hour = start_hourly_job(host)
    add_hour(0, 12)
    unbroken, restarted = host.output, tmp_path / "restarted"
    lockstep.train(host.job, restarted, *until(0), device=device, ranks=1)
    run = host.run(*until(1), device=device, ranks=1)
    wait_for(lambda: ledger_of(unbroken))
    add_hour(1, 30)
    run.wait()
    lockstep.train(host.job, restarted, *until(1), device=device, ranks=1)
    assert model_of(unbroken) == model_of(restarted)


def test_an_hourly_job_and_its_server_follow_the_catalogue(lockstep, host):
    add_hour, catalogue = start_hourly_job(host), host.folder / "items.csv"
    rows = make_rows(20, 9, 4)
    path, histories = write_rows(host.folder / "rows.csv", rows), [row["items"] for row in rows]
    add_hour(0, 12)
    run = host.run("--set", f"partitions.last={name_of(2)}")
    wait_for(lambda: ledger_of(host.output))
    server = Server(host, host.output, "--top", 3)
    for hour in (1, 2):
        add_hour(hour, 15 * hour)
        wait_for(lambda hour=hour: server.version() == hour + 1)
    run.wait()
    assert report_of(host.output)["restarts"] == 0
    assert 0 < ledger_of(host.output)[name_of(2)]["eval"]["hr@10"] <= 1
    expected, _ = best_items(lockstep, host.output, path, histories, catalogue, 3)
    assert any(int(item) >= 15 for items in expected for item in items)
    assert server.outputs({"items": histories})[1]["items"].tolist() == expected
