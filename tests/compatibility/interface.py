"""Lockstep's interface as a set of facts, one a line. A release may add facts, but lose none."""

import ast
import json
import re
import subprocess
import tempfile
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2
from samples import DIVERGING, write_samples
from workspace import Workspace, wait_for

# Other programs' formats, which Lockstep only writes.
FOREIGN_PROTOS = {"onnx.proto", "tensorboard.proto"}

# Between them, these jobs make every key of a report and of an export's description appear.
RICH_JOB = """
data {
  train: "train.csv" eval: "eval.csv" pipe_command: "cat" batch_size: 32
  csv { columns: ["clicked", "bought", "price", "user", "city", "tags", "size"]
        comment: "#" delimiter: "," decimal_mark: "." }
  label { name: "clicked" } label { name: "bought" } group: "city"
  dense { name: "price" transform: LOG1P standardize: true } dense { name: "size" width: 2 }
  sparse { name: "user" rows: 7 } sparse { name: "tags" weighted: true }
  bucket { name: "price" count: 2 } cross { name: ["user", "city"] rows: 7 }
}
model { dnn { hidden: 4 } } early_stopping {} epochs: 2
"""
# Each is a `data` block, and a row for it.
OTHER_FORMATS = {
    "multislot": (
        """multislot { slot { name: ["y", "a", "b"] } slot { name: "w" type: FLOAT }
                     feed: IN_MEMORY }
        label { name: "y" } sparse { name: "a" } sparse { name: "b" weights: "w" }""",
        "1 1 1 2 2 3 4 2 0.5 1",
    ),
    "pairs": ('slot_value {} label { name: "y" } sparse { name: "a" }', "y:1 a:2"),
    "libsvm": ("libsvm {}", "1 2:0.5"),
}


def read_protos(checkout: Path) -> Any:
    """A FileDescriptorSet."""
    names = sorted(path.name for path in (checkout / "proto").glob("*.proto"))
    files = [f"proto/{name}" for name in names if name not in FOREIGN_PROTOS]
    with tempfile.NamedTemporaryFile() as out:
        command = ["protoc", "--include_imports", f"--descriptor_set_out={out.name}", *files]
        subprocess.run(command, cwd=checkout, check=True, timeout=60)
        return descriptor_pb2.FileDescriptorSet.FromString(Path(out.name).read_bytes())


def field_fact(field: Any, message: Any, name: str) -> str:
    words = [f"field {name}.{field.name} = {field.number}"]
    if field.label != field.LABEL_OPTIONAL:
        words.append(field.Label.Name(field.label).removeprefix("LABEL_").lower())
    words.append(field.type_name[1:] or field.Type.Name(field.type).removeprefix("TYPE_").lower())
    if field.HasField("default_value"):
        words.append(f"default {field.default_value!r}")
    if field.HasField("oneof_index"):
        words.append(f"in {message.oneof_decl[field.oneof_index].name}")
    return " ".join(words)


def type_facts(scope: str, messages: Any, enums: Any) -> Iterator[str]:
    for enum in enums:
        yield f"enum {scope}.{enum.name} starts with {enum.value[0].name}"
        for value in enum.value:
            yield f"enum {scope}.{enum.name}.{value.name} = {value.number}"
    for message in messages:
        name = f"{scope}.{message.name}"
        yield f"message {name}"
        yield from (field_fact(field, message, name) for field in message.field)
        yield from type_facts(name, message.nested_type, message.enum_type)


def proto_facts(checkout: Path) -> Iterator[str]:
    for file in read_protos(checkout).file:
        yield from type_facts(file.package, file.message_type, file.enum_type)
        for service in file.service:
            for rpc in service.method:
                takes = "stream " * rpc.client_streaming + rpc.input_type[1:]
                gives = "stream " * rpc.server_streaming + rpc.output_type[1:]
                yield f"rpc {file.package}.{service.name}.{rpc.name}({takes}) returns {gives}"


def function_facts(name: str, function: ast.FunctionDef) -> Iterator[str]:
    yield f"python {name}"
    given = function.args
    for place, it in enumerate(given.args):
        yield f"python {name} takes {it.arg} as argument {place + 1}"
    defaults = [*[None] * (len(given.args) - len(given.defaults)), *given.defaults]
    for it, default in zip(
        given.args + given.kwonlyargs, defaults + given.kw_defaults, strict=True
    ):
        yield f"python {name} takes {it.arg}"
        if default is not None:
            yield f"python {name} has {it.arg}={ast.unparse(default)}"


def python_facts(checkout: Path) -> Iterator[str]:
    """Of what the package's `__init__.py` imports."""
    folder = checkout / "python"

    def statements_in(module: str) -> list[ast.stmt]:
        return ast.parse((folder / f"{module.replace('.', '/')}.py").read_bytes()).body

    for line in statements_in("lockstep.__init__"):
        if not isinstance(line, ast.ImportFrom):
            continue
        names = {it.name for it in line.names}
        for it in statements_in(str(line.module)):
            if isinstance(it, ast.FunctionDef) and it.name in names:
                yield from function_facts(it.name, it)
            elif isinstance(it, ast.ClassDef) and it.name in names:
                yield f"python {it.name}"
                for member in it.body:
                    if isinstance(member, ast.FunctionDef) and not member.name.startswith("_"):
                        yield from function_facts(f"{it.name}.{member.name}", member)


def option_facts(command: str, text: str) -> Iterator[str]:
    pattern = r"^  (?:-\w,)?(--[\w-]+)(?: (?!REQUIRED)(\S+))?(?: \.\.\.)?( REQUIRED)?"
    for flag, value, required in re.findall(pattern, text, re.MULTILINE):
        yield f"option {command} {flag}" + (" VALUE" if value else "")
        if not required and flag != "--help":
            yield f"option {command} {flag} may be left out"
        if "|" in value:
            yield from (f"option {command} {flag} takes {choice}" for choice in value.split("|"))


def command_facts(space: Workspace) -> Iterator[str]:
    text = space.run("--help")
    yield from option_facts("lockstep", text)
    for command in re.findall(r"^  ([a-z][a-z-]+)  ", text, re.MULTILINE):
        yield f"command {command}"
        text = space.run(command, "--help")
        yield from option_facts(command, text)
        for place, name in enumerate(re.findall(r"^  ([A-Z]+)\b", text, re.MULTILINE), start=1):
            yield f"command {command} takes {name} as argument {place}"


def key_facts(source: str, value: Any, path: str = "") -> Iterator[str]:
    """Each key that has a value, with its type."""
    if isinstance(value, dict):
        for key, member in value.items():
            yield from key_facts(source, member, f"{path}.{key}")
    elif isinstance(value, list):
        yield f"key {source} {path or '.'} list"
        for element in value:
            yield from key_facts(source, element, f"{path}[]")
    elif value is not None:
        kind = {bool: "boolean", str: "text"}.get(type(value), "number")
        yield f"key {source} {path} {kind}"


def line_facts(source: str, lines: str) -> Iterator[str]:
    for line in lines.splitlines():
        yield from key_facts(source, json.loads(line))


def metric_facts(text: str) -> Iterator[str]:
    for name, kind in re.findall(r"^# TYPE (lockstep_\w+) (\w+)", text, re.MULTILINE):
        yield f"metric {name} {kind}"
    for name, labels in re.findall(r"^(lockstep_\w+)\{(.*)\}", text, re.MULTILINE):
        yield from (f"metric {name} label {label}" for label in re.findall(r'(\w+)="', labels))


def file_facts(space: Workspace, folder: str, role: str) -> Iterator[str]:
    """The folder's names, and the keys of its JSON files."""
    for path in (space.root / folder).glob("[!.]*"):
        yield f"file {role}/{path.name}"
        if path.suffix == ".json":
            yield from key_facts(path.name, json.loads(path.read_text()))
        elif path.suffix == ".jsonl":
            yield from line_facts(path.name, path.read_text())


def model_facts(space: Workspace) -> Iterator[str]:
    space.write("rich.pbtxt", RICH_JOB)
    printed = space.train("rich.pbtxt", "rich")
    if json.loads(printed) == json.loads(space.read("rich/report.json")):
        yield "file OUT/report.json is what run prints"
    yield from file_facts(space, "rich", "OUT")
    space.run("export", "rich", "--format", "onnx", "--to", "onnx")
    yield from file_facts(space, "onnx", "export-onnx")
    for name, (data, row) in OTHER_FORMATS.items():
        space.write(f"{name}.txt", f"{row}\n")
        space.write(
            f"{name}.pbtxt", f'data {{ train: "{name}.txt" {data} }} model {{ linear {{}} }}'
        )
        space.train(f"{name}.pbtxt", name)
        space.run("export", name, "--format", "paddle", "--to", f"{name}-served")
        yield from file_facts(space, f"{name}-served", "export-paddle")
    yield from line_facts("eval", space.run("eval", "rich", "eval.csv", "--device", "cpu"))
    small = ["--set", "data.sparse.rows=5", "--set", "model.deepfm.hidden=4", "--rounds", "1"]
    yield from line_facts("bench", space.run("bench", "deepfm:8", "--device", "cpu", *small))


def publishing_facts(space: Workspace) -> Iterator[str]:
    space.train("hourly.pbtxt", "hourly")
    yield from file_facts(space, "hourly", "OUT")
    for version in ("000001-base", "000002-delta"):
        yield from file_facts(space, f"hourly/published/{version}", f"OUT/published/{version}")
    yield from line_facts("merge", space.run("merge", "hourly", "--to", "merged"))
    yield from file_facts(space, "merged", "merge")


def running_facts(space: Workspace) -> Iterator[str]:
    def status_with_straggler() -> str | None:
        text = space.call("status", "--connect", "slow", "--json").stdout
        return text if text and json.loads(text)["straggler"] and json.loads(text)["step"] else None

    slow = ["--set", "data.pipe_command=sleep 0.3; cat", "--set", "epochs=1000"]
    place = ["--output", "slow", "--device", "cpu", "--metrics", "127.0.0.1:0"]
    with space.start("run", "growing.pbtxt", *place, *slow) as run:
        yield from line_facts("status", wait_for(status_with_straggler))
        yield from line_facts("jobs", space.run("jobs", "--connect", "slow", "--json"))
        yield from key_facts("coordinator.json", json.loads(space.read("slow/coordinator.json")))
        address = re.findall(r"http://127\.0\.0\.1:\d+\S*", space.read("slow/logs/coordinator.log"))
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(address[0], timeout=30) as reply:
            yield from metric_facts(reply.read().decode())
        run.terminate()
        yield f"exit {run.wait(timeout=90)} when a run is stopped"
    yield from key_facts("stopped-report.json", json.loads(space.read("slow/report.json")))


def exit_facts(space: Workspace) -> Iterator[str]:
    space.write("bad.csv", "clicked,price,user,city\n1,cheap,u1,Oslo\n")
    for number, (when, arguments) in enumerate(
        {
            "a run finishes": [],
            "the command line is wrong": ["--no-such-flag"],
            "the job is wrong": ["--set", "epochs=-1"],
            "the data is wrong": ["--train", "bad.csv"],
            "training diverges": DIVERGING,
        }.items()
    ):
        place = ["--output", f"exit-{number}", "--device", "cpu"]
        status = space.call("run", "growing.pbtxt", *place, *arguments).returncode
        yield f"exit {status} when {when}"
    yield f"exit {space.call('jobs', '--connect', 'logs').returncode} when no coordinator is there"


def program_facts(space: Workspace) -> set[str]:
    """What the program shows when it is run in an empty workspace."""
    write_samples(space)
    parts = (command_facts, model_facts, publishing_facts, running_facts, exit_facts)
    return {fact for part in parts for fact in part(space)}
