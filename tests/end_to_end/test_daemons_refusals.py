"""What the daemons refuse: state from a newer release, damaged state, and jobs past a limit."""

import contextlib
import json
import sqlite3

from processes import report_of


def stopped_coordinator(host):
    coordinator = host.coordinator()
    host.submit()
    coordinator.process.terminate()
    coordinator.wait()
    return host.state / "coordinator.db"


def test_a_newer_database_is_refused_by_name_and_left_as_it_is(host):
    path = stopped_coordinator(host)
    with contextlib.closing(sqlite3.connect(path)) as database, database:
        for name, value in [(b"format", b"2"), (b"release", b"9.8.7")]:
            database.execute("UPDATE settings SET value = ? WHERE name = ?", (value, name))
    before = path.read_bytes()
    assert 'db has database format "2", from Lockstep "9.8.7"' in host.coordinator().wait(2)
    assert path.read_bytes() == before


def test_a_damaged_database_exits_2_so_that_systemd_does_not_try_again(host):
    path = stopped_coordinator(host)
    whole = path.read_bytes()
    with contextlib.closing(sqlite3.connect(path)) as database, database:
        database.execute("UPDATE jobs SET record = x'ffff'")
    for damaged in (path.read_bytes(), whole[:5000], b"not a database" * 100):
        path.write_bytes(damaged)
        assert "coordinator.db is damaged" in host.coordinator().wait(2)
        assert path.read_bytes() == damaged


def test_a_state_folder_may_be_named_like_an_sqlite_uri(host, monkeypatch):
    monkeypatch.chdir(host.folder)
    host.state = host.state.with_name("file:state?mode=memory").relative_to(host.folder)
    assert stopped_coordinator(host).stat().st_size > 0


def test_a_newer_coordinator_json_is_refused_by_name(host, lockstep):
    host.state.mkdir()
    path = host.state / "coordinator.json"
    path.write_text(json.dumps({"address": ["of another type"], "protocol": 2, "release": "9.8.7"}))
    for command in (["status"], ["worker", "--device", "cpu"]):
        text = lockstep(*command, "--connect", host.state, status=2).stderr
        assert 'coordinator.json has protocol 2, from Lockstep "9.8.7"' in text


def test_a_newer_output_folder_is_refused_by_name_and_left_as_it_is(host):
    host.run(ranks=1).wait()
    saved = host.output / "job.pbtxt"
    heading, rest = saved.read_text().split("\n", 1)
    saved.write_text(f"{heading.rsplit(' ', 1)[0]} 9.8.7\n{rest}new_field: 1\n")
    before = saved.read_text(), report_of(host.output)
    assert 'job.pbtxt is from Lockstep "9.8.7"' in host.run("--set", "epochs=9", ranks=1).wait(2)
    assert (saved.read_text(), report_of(host.output)) == before


def test_status_does_not_take_another_programs_report_for_a_run(lockstep, tmp_path):
    for text in ('{"state": 1}', '{"state": "FAILED", "steps": "many"}', "[]"):
        (tmp_path / "report.json").write_text(text)
        assert "no coordinator" in lockstep("status", "--connect", tmp_path, status=3).stderr


def test_a_job_with_too_many_files_says_so(host, lockstep):
    deep = host.folder.joinpath(*["d" * 200] * 17)
    deep.mkdir(parents=True)
    for number in range(5000):
        (deep / f"{number}.csv").write_text("y,a,b\n1,2,3\n")
    host.coordinator()
    for text in (host.submit("--train", deep, status=2).stderr, host.run("--train", deep).wait(2)):
        assert "over the limit of 16 MiB. Use fewer files" in text
    assert not host.output.exists()
    assert lockstep("jobs", "--connect", host.state, "--json").stdout == "[]\n"


def test_a_path_or_a_report_too_long_to_send_does_not_stop_the_job(host, lockstep):
    deep = host.folder.joinpath(*["d" * 200] * 6)
    deep.mkdir(parents=True)
    labels = [letter * 300_000 for letter in "yz"]
    (deep / "rows.csv").write_text(f"{','.join(labels)},a\n" + "1,0,2\n0,1,3\n")
    blocks = " ".join(f'label {{ name: "{label}" }}' for label in labels)
    host.job.write_text(
        f'''data {{ train: "{deep}" eval: "{deep}" csv {{}} {blocks} sparse {{ name: "a" }}
                   pipe_command: "sleep 0.3; cat" }} model {{ linear {{}} }}'''
    )
    result = lockstep("run", host.job, "--output", host.output, "--device", "cpu")
    assert result.stdout == "" and "the report is too large to send" in result.stderr
    assert list(report_of(host.output)["eval"]["tasks"]) == labels


def test_one_host_starts_at_most_256_ranks(host):
    assert "--ranks must be at most 256" in host.run(ranks=257).wait(2)


def test_a_token_too_long_for_a_header_is_refused(host, lockstep):
    host.coordinator()
    address = json.loads((host.state / "coordinator.json").read_text())["address"]
    (host.folder / "token").write_text("x" * 257)
    flags = ["--coordinator", address, "--token-file", host.folder / "token"]
    assert "does not hold a token" in lockstep("status", *flags, status=2).stderr
