"""Records a release's interface, and small files of each kind that it stores.

Usage: python tests/compatibility/record.py --torch-python PYTHON [--lockstep PROGRAM] [--replace]

They go to tests/compatibility/VERSION/, where tests/end_to_end/test_compatibility_*.py find them.
"""

import argparse
import json
import os
import shutil
import socket
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from google.protobuf import json_format, message_factory, text_format
from interface import program_facts, proto_facts, python_facts, read_protos
from samples import DIVERGING, FIXED_JOB, HISTORY_JOBS, HOURS, history_rows, write_samples
from workspace import Workspace, workspace

HERE = Path(__file__).resolve().parent
CHECKOUT = HERE.parents[1]
# In the middle of the second epoch.
PAUSED_STEP = 11

# Each function below leaves files in the workspace, and yields patterns for those to keep.


def record_jobs(space: Workspace) -> Iterator[str]:
    write_samples(space)
    job = message_factory.GetMessages(read_protos(CHECKOUT).file)["lockstep.Job"]()
    text_format.Parse(FIXED_JOB, job)
    space.write("fixed.json", json_format.MessageToJson(job) + "\n")
    space.write("fixed.pb", job.SerializeToString())
    yield from ("*.csv", "logs/*/*/*", "*.pbtxt", "fixed.json", "fixed.pb")


def record_run(space: Workspace, name: str) -> Iterator[str]:
    """NAME/ is a finished run, and NAME-paused/ what a kill would have left of it."""
    saving = f"checkpoint=every_steps: {PAUSED_STEP}"
    space.train(f"{name}.pbtxt", name, "--ranks", "2", "--set", saving)
    shutil.copytree(space.root / name, space.root / f"{name}-paused")
    checkpoint = f"checkpoints/step-{PAUSED_STEP:012}"
    shutil.rmtree(space.root / name / checkpoint)
    yield from (f"{name}/{file}" for file in ("job.pbtxt", "report.json", "model.safetensors"))
    yield from (f"{name}/checkpoints/*/*", f"{name}-paused/job.pbtxt")
    yield f"{name}-paused/{checkpoint}/*"
    if (space.root / name / "best").exists():
        yield from (f"{name}/best/*", f"{name}-paused/best/*")


def record_scored(space: Workspace, torch_python: str) -> Iterator[str]:
    """Each folder of scored/ has a model, and what `predict` gave with it."""
    space.write("histories.csv", history_rows(24, seed=3))
    space.write("items.csv", "".join(f"{it}\n" for it in ["history", *range(1, 16)]))
    package = {"PYTHONPATH": str(CHECKOUT / "python"), "LOCKSTEP_PROGRAM": str(space.program)}
    script = shutil.copy(HERE / "torch_sample.py", space.root)
    command = [torch_python, "-B", script, space.root / "torch"]
    subprocess.run(command, env=os.environ | package, check=True, timeout=300)
    for name, job in HISTORY_JOBS.items():
        space.write(f"{name}.pbtxt", job)
    for name, job in [("torch", "torch/job.pbtxt"), *((it, f"{it}.pbtxt") for it in HISTORY_JOBS)]:
        folder = f"scored/{name}"
        space.train(job, folder, "--train", "histories.csv", "--set", "epochs=3")
        layer = ["--layer", "user"] if "items.csv" in space.read(job) else []
        arguments = [folder, "histories.csv", *layer, "--device", "cpu"]
        scores = {"arguments": arguments, "scores": space.run("predict", *arguments).split()}
        space.write(f"{folder}/predict.json", json.dumps(scores) + "\n")
    yield from (f"scored/*/{it}" for it in ("job.pbtxt", "model.safetensors", "predict.json"))
    yield from ("scored/din/columns.pb", "torch/*")


def record_publishing(space: Workspace) -> Iterator[str]:
    """hourly/ has had all hours but the last, and hourly-unbroken/ all of them."""
    space.train("hourly.pbtxt", "hourly")
    space.train("hourly.pbtxt", "hourly-unbroken", "--set", f"partitions.last={HOURS[-1]}")
    yield from ("hourly/*.json*", "hourly/job.pbtxt", "hourly/model.safetensors")
    yield from ("hourly/checkpoints/*/*", "hourly/published/*/*")
    yield "hourly-unbroken/model.safetensors"


def record_coordinator(space: Workspace) -> Iterator[str]:
    """A job in each state that outlives the workers, and what `lockstep jobs` says of them."""
    connect = ["--connect", "state"]
    submit = ["submit", "growing.pbtxt", *connect, "--ranks", "1", "--output"]
    with space.coordinator("state"):
        with space.start("worker", *connect, "--device", "cpu") as worker:
            space.run(*submit, "queue/succeeded", "--wait")
            space.call(*submit, "queue/failed", "--wait", *DIVERGING)
            worker.terminate()
            worker.wait(timeout=90)
        for output in ("first", "cancelled", "second"):
            space.run(*submit, f"queue/{output}")
        space.run("cancel", *connect, "--job", "4")
        space.write("state/jobs.json", space.run("jobs", *connect, "--json"))
    token = json.loads(space.read("state/coordinator.json"))["token"].encode()
    database = (space.root / "state/coordinator.db").read_bytes()
    space.write("state/coordinator.db", database.replace(token, b"0" * len(token)))
    yield from ("state/coordinator.db", "state/jobs.json")


def record_files(space: Workspace, torch_python: str) -> dict[Path, bytes]:
    patterns = [*record_jobs(space), *record_run(space, "fixed"), *record_run(space, "growing")]
    patterns += [*record_publishing(space), *record_coordinator(space)]
    patterns += record_scored(space, torch_python)
    files: dict[Path, bytes] = {}
    for pattern in patterns:
        paths = list(space.root.glob(pattern))
        if not paths:
            sys.exit(f"Lockstep wrote no {pattern}")
        files |= {path.relative_to(space.root): space.recorded(path) for path in paths}
    # The end of the folder's name is random, and would be left of a path that a page has split.
    traces = (space.root.name[-8:], str(CHECKOUT), f" on {socket.gethostname()}")
    for name, contents in files.items():
        if any(trace.encode() in contents for trace in traces):
            sys.exit(f"{name} names this machine or one of its folders")
    return files


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "--lockstep", type=Path, default=CHECKOUT / "build/lockstep", help="the release's program"
    )
    parser.add_argument(
        "--replace", action="store_true", help="record again a version that is not yet released"
    )
    parser.add_argument("--torch-python", required=True, help="a Python that has PyTorch")
    options = parser.parse_args()
    program = options.lockstep.resolve()
    with workspace(program) as space:
        release = HERE / space.run("--version").split()[1]
        if release.exists() and not options.replace:
            sys.exit(f"{release} exists, and what is released must stay; raise the version")
        facts = program_facts(space) | {*proto_facts(CHECKOUT), *python_facts(CHECKOUT)}
    with workspace(program) as space:
        stored = record_files(space, options.torch_python)
    files = {Path("stored") / name: contents for name, contents in stored.items()}
    files[Path("interface.txt")] = "".join(f"{fact}\n" for fact in sorted(facts)).encode()

    shutil.rmtree(release, ignore_errors=True)
    for name, contents in files.items():
        (release / name).parent.mkdir(parents=True, exist_ok=True)
        (release / name).write_bytes(contents)
    print(f"{release}: {len(facts)} facts, and {len(files) - 1} stored files")


if __name__ == "__main__":
    main()
