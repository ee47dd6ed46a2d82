"""Every command, flag, field, key and metric of every release is still there."""

import json
import shutil

import pytest
from releases import CHECKOUT, RELEASES

pytest.importorskip("google.protobuf")
interface = pytest.importorskip("interface")
workspace = pytest.importorskip("workspace").workspace

PROTO_KINDS = ("enum ", "field ", "message ", "rpc ")
# These names of 0.1.0 went to fields of doubles. Binary jobs still find the old fields by number.
RENAMED = {
    "Data.Bucket.boundaries =": "Data.Bucket.float_boundaries =",
    "Data.Dense.mean =": "Data.Dense.float_mean =",
    "Data.Dense.stddev =": "Data.Dense.float_stddev =",
}
needs_protoc = pytest.mark.skipif(not shutil.which("protoc"), reason="needs protoc")


def lost(facts, *kinds):
    """The released facts of these kinds that are not among `facts`."""
    texts = [(release / "interface.txt").read_text() for release in RELEASES]
    for old, new in RENAMED.items():
        texts[0] = texts[0].replace(old, new)
    released = {line for text in texts for line in text.splitlines() if line.startswith(kinds)}
    assert released
    return sorted(released - set(facts))


@needs_protoc
def test_the_protos_keep_all_that_was_released():
    assert lost(interface.proto_facts(CHECKOUT), *PROTO_KINDS) == []


def test_the_python_package_keeps_all_that_was_released():
    assert lost(interface.python_facts(CHECKOUT), "python ") == []


def test_the_program_keeps_all_that_was_released(lockstep):
    with workspace(lockstep.path) as space:
        facts = interface.program_facts(space)
    assert lost(facts, "command ", "exit ", "file ", "key ", "metric ", "option ") == []


SEED = "field lockstep.Job.seed = 8 uint64"
STOP = "rpc Stop(StopRequest) returns (JobStatus);"


@needs_protoc
@pytest.mark.parametrize(
    ("file", "old", "new", "expected"),
    [
        ("job", "uint64 seed = 8", "uint64 random_seed = 8", SEED),
        ("job", "uint64 seed = 8", "uint64 seed = 999", SEED),
        ("job", "uint64 seed = 8", "int64 seed = 8", SEED),
        ("job", "optional uint64 seed = 8", "repeated uint64 seed = 8", SEED),
        ("job", "optional uint64 seed = 8;", "", SEED),
        ("job", "7 [default = 1]", "7 [default = 2]", "field lockstep.Job.epochs = 7 int32 def"),
        ("job", "GAUC = 2", "GROUP_AUC = 2", "enum lockstep.EarlyStopping.Metric.GAUC = 2"),
        ("control", STOP, "", "rpc lockstep.control.Coordinator.Stop("),
        ("job", "seed = 8;", "seed = 8; optional bool added = 999; message Added {}", None),
        ("job", "GAUC = 2;", "GAUC = 2; ADDED = 999;", None),
        ("control", STOP, STOP + STOP.replace("Stop(", "Added("), None),
    ],
)
def test_a_changed_proto_is_noticed_and_a_grown_one_passes(tmp_path, file, old, new, expected):
    path = shutil.copytree(CHECKOUT / "proto", tmp_path / "proto") / f"{file}.proto"
    assert path.read_text().count(old) == 1
    path.write_text(path.read_text().replace(old, new))
    missing = lost(interface.proto_facts(tmp_path), *PROTO_KINDS)
    assert [fact[: len(expected or "")] for fact in missing] == ([expected] if expected else [])


def test_a_changed_command_line_is_noticed_and_a_grown_one_passes(lockstep, tmp_path):
    def lost_after(edit):
        program = tmp_path / "lockstep"
        program.write_text(f"#!/bin/sh\n'{lockstep.path}' \"$@\" | sed '{edit}'\n")
        program.chmod(0o755)
        with workspace(program) as space:
            return lost(interface.command_facts(space), "command ", "option ")

    assert lost_after("s/--watch /--follow /; /^  ops /d; s/--at N /--at N REQUIRED /") == [
        "command ops",
        "option merge --at may be left out",
        "option ops --help",
        "option serve --at may be left out",
        "option status --watch",
        "option status --watch may be left out",
    ]
    assert lost_after("$a\\  --added N   A new option") == []


def test_a_changed_key_is_noticed_and_an_added_one_passes():
    report = json.loads((RELEASES[-1] / "stored/fixed/report.json").read_text())
    kind = "key report.json .rows."
    report["rows"]["added"] = 1
    assert lost(interface.key_facts("report.json", report), kind) == []
    report["rows"]["seen"] = report["rows"].pop("read")
    report["rows"]["trained"] = "128"
    missing = lost(interface.key_facts("report.json", report), kind)
    assert missing == [f"{kind}read number", f"{kind}trained number"]
