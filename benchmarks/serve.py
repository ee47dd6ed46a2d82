#!/usr/bin/env python3
"""Measures `lockstep serve`. It needs the tests' Python packages, and two cores.

latency  one user with 500 candidates, against the exported client and bare ONNX Runtime
fresh    from a partition's marker to its scores, on large tables; and the time to apply a delta
soak     steady load through many versions, a rollback and a damaged version
"""

import argparse
import concurrent.futures
import contextlib
import http.client
import json
import os
import runpy
import shutil
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from commands import MIB, polls, resident_bytes, started
from local_store import free_ports
from saving import NAMES, Follower

CANDIDATES = 500
INFER = "/v2/models/model/infer"
USER = ["age", "spent", "user", "city", "device", "history"]
RANKING = """
data {
  train: "rows.csv" label { name: "y" } batch_size: 500
  dense { name: ["age", "spent", "price", "rating"] transform: LOG1P }
  sparse { name: ["user", "city", "device", "item", "brand", "shop", "category"] }
  %s
}
model { deepfm { embedding_dim: 8 hidden: [64, 32] } %s }
"""
HISTORIES = {
    "pooled": ('sparse { name: "history" multi_valued: true }', ""),
    "encoded": (
        'sequence { name: "history" max_length: 20 }',
        'encoder { sequence: "history" self_attention { blocks: 2 } }',
    ),
}
HOURLY = """
data { label { name: "y" } dense { name: "price" } sparse { name: ["user", "item"] } }
model { deepfm { embedding_dim: 8 hidden: 16 } }
growth { max_rows: 50000 }
partitions { folder: "logs" last: "%s" guard: false keep_bases: 999 }
"""
Columns = dict[str, Any]


class Server:
    def __init__(self, process: subprocess.Popen[str], port: int, grpc_port: int) -> None:
        self.process, self.port, self.grpc_port = process, port, grpc_port

    def ask(self, method: str, path: str, body: bytes | None = None) -> tuple[int, bytes]:
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port)) as connection:
            connection.request(method, path, body)
            response = connection.getresponse()
            return response.status, response.read()

    def score(self, body: bytes) -> tuple[int, list[float]]:
        status, text = self.ask("POST", INFER, body)
        if status != 200:
            raise RuntimeError(text)
        answer = json.loads(text)
        return int(answer["model_version"]), answer["outputs"][0]["data"]

    def metric(self, name: str) -> float:
        with contextlib.suppress(ConnectionError):
            for line in self.ask("GET", "/metrics")[1].decode().splitlines():
                if line.startswith(f"lockstep_serve_{name} "):
                    return float(line.split()[1])
        return -1

    def wait_for(self, name: str, value: int) -> None:
        if not any(self.metric(name) == value for _ in polls(self.process, 600)):
            raise RuntimeError("the server has ended")


@contextlib.contextmanager
def serving(options: argparse.Namespace, model: Path) -> Iterator[Server]:
    port, grpc_port = free_ports(2)
    places = ["--listen", f"127.0.0.1:{port}", "--grpc", f"127.0.0.1:{grpc_port}"]
    command = [options.lockstep, "serve", model, *places, "--device", options.device]
    with started(command) as process:
        yield Server(process, port, grpc_port)


def run(options: argparse.Namespace, *words: object) -> str:
    command = [options.lockstep, *map(str, words)]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def write_csv(path: Path, columns: Columns) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    rows = [columns, *zip(*columns.values(), strict=True)]
    path.write_text("".join(",".join(map(str, row)) + "\n" for row in rows))


def json_body(columns: Columns) -> bytes:
    inputs = [
        {"name": name, "datatype": "BYTES", "shape": [len(values)], "data": values.tolist()}
        for name, values in columns.items()
    ]
    return json.dumps({"inputs": inputs}).encode()


def ranking_rows(count: int) -> Columns:
    random = np.random.default_rng(0)
    sizes = {"user": 20_000, "city": 300, "device": 5, "brand": 2000, "shop": 5000, "category": 80}
    return {
        "y": random.integers(2, size=count),
        **{
            it: random.gamma(2, 20, count).astype("f").round(2)
            for it in ("age", "spent", "price", "rating")
        },
        **{
            name: np.char.add(name, random.integers(size, size=count).astype(str)).astype(object)
            for name, size in sizes.items()
        },
        "item": random.integers(10**9, 10**9 + 50_000, size=count),
        "history": np.array(
            ["|".join(map(str, it)) for it in random.integers(50_000, size=(count, 20))], object
        ),
    }


def timed(name: str, work: Callable[[], object], seconds: float = 4) -> None:
    times: list[float] = []
    for warm_up in (True, False):
        times.clear()
        end = time.perf_counter() + (0.5 if warm_up else seconds)
        while (start := time.perf_counter()) < end:
            work()
            times.append(time.perf_counter() - start)
    median, tail = np.percentile(times, [50, 99]) * 1000
    print(f"| {name} | {median:.2f} | {tail:.2f} | {len(times) / sum(times):,.0f} |", flush=True)


def replaying(port: int, body: bytes, headers: dict[str, int]) -> Callable[[], None]:
    """Sends one request again and again, so that next to no time is the client's."""
    lines = [f"{name}: {value}" for name, value in {**headers, "Content-Length": len(body)}.items()]
    request = "\r\n".join([f"POST {INFER} HTTP/1.1", *lines, "", ""]).encode() + body
    link = socket.create_connection(("127.0.0.1", port))
    link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def ask() -> None:
        link.sendall(request)
        head, _, rest = link.recv(1 << 16).partition(b"\r\n\r\n")
        if not head.startswith(b"HTTP/1.1 200"):
            raise RuntimeError(head + rest)
        left = int(head.partition(b"\nContent-Length: ")[2].partition(b"\r")[0]) - len(rest)
        while left > 0:
            left -= len(link.recv(left))

    return ask


def latency(options: argparse.Namespace, folder: Path) -> None:
    import onnxruntime  # type: ignore[import-untyped]
    from tritonclient import grpc as triton_grpc
    from tritonclient import http as triton_http
    from tritonclient.utils import np_to_triton_dtype

    write_csv(folder / "rows.csv", table := ranking_rows(50_000))
    (folder / "job.pbtxt").write_text(RANKING % HISTORIES.get(options.history, ("", "")))
    run(options, "run", folder / "job.pbtxt", "--output", folder / "out", "--device", "cpu")
    run(options, "export", folder / "out", "--format", "onnx", "--to", folder / "export")
    for name in ["y"] if options.history else ["y", "history"]:
        del table[name]
    columns = {name: it[: 1 if name in USER else CANDIDATES] for name, it in table.items()}
    lists = {name: it.tolist() for name, it in columns.items()}
    rows = [{name: it[i % len(it)] for name, it in lists.items()} for i in range(CANDIDATES)]

    # Both sides of every case share one core.
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    client = runpy.run_path(str(folder / "export/client.py"))
    model = client["Model"](folder / "export")
    one_thread = onnxruntime.SessionOptions()
    one_thread.intra_op_num_threads = 1
    model.session = onnxruntime.InferenceSession(folder / "export/model.onnx", one_thread)
    hashed = {it["name"]: client["input_of"](it, rows) for it in model.description["inputs"]}

    def inputs_for(triton: Any) -> list[Any]:
        return [
            triton.InferInput(name, [len(it)], np_to_triton_dtype(it.dtype)).set_data_from_numpy(it)
            for name, it in columns.items()
        ]

    print("| | Median, ms | 99th percentile, ms | Requests a second |\n|---|---|---|---|")
    timed(
        "ONNX Runtime, on inputs that are hashed already",
        lambda: model.session.run(["scores"], hashed),
    )
    timed("The exported client", lambda: model.score(rows))
    with serving(options, folder / "out") as server:
        server.wait_for("version", 1)
        served = server.score(json_body(columns))[1]
        np.testing.assert_allclose(served, model.score(rows)[:, 0], rtol=0, atol=1e-5)
        body, size = triton_http.InferenceServerClient.generate_request_body(
            inputs_for(triton_http)
        )
        binary = replaying(server.port, body, {"Inference-Header-Content-Length": size})
        timed("`serve`, HTTP with binary tensors", binary)
        timed("`serve`, HTTP with JSON", replaying(server.port, json_body(columns), {}))
        with triton_grpc.InferenceServerClient(f"127.0.0.1:{server.grpc_port}") as link:
            timed(
                "`serve` and `tritonclient` together, gRPC",
                lambda: link.infer("model", inputs_for(triton_grpc)),
            )


def fresh(options: argparse.Namespace, folder: Path) -> None:
    job = Follower(options, folder)
    random = np.random.default_rng(0)
    with job.running():
        job.wait_until_idle()
        with serving(options, job.output) as server:
            server.wait_for("version", 1)
            print(
                f"A base of {options.keys:,} keys loads in {server.metric('update_seconds'):.1f} s"
            )
            print("| Keys in the delta | Marker to server, s | Its share, ms | Of that, a pause |")
            for rows in (4, 400, 4000):
                samples = []
                for _ in range(5):
                    job.add_hour(random.choice(job.rows, rows, replace=False))
                    start = time.monotonic()
                    server.wait_for("version", job.hours)
                    costs = (
                        server.metric(it) * 1000
                        for it in ("update_seconds", "update_pause_seconds")
                    )
                    samples.append([time.monotonic() - start, *costs])
                cells = " | ".join(f"{it:.1f}" for it in np.median(samples, axis=0))
                print(f"| {rows * len(NAMES):,} | {cells} |", flush=True)


def soak(options: argparse.Namespace, folder: Path) -> None:
    random = np.random.default_rng(0)

    def rows_of(count: int) -> Columns:
        ids = {name: random.integers(100_000, size=count) for name in ("user", "item")}
        return {"y": random.integers(2, size=count), "price": random.random(count).round(3), **ids}

    for hour in range(options.versions):
        name = str(np.datetime64("2024-03-01T00") + hour).replace("T", "/")
        write_csv(folder / "logs" / name / "part-0.csv", rows_of(2000))
        (folder / "logs" / name / "_SUCCESS").touch()
    (folder / "job.pbtxt").write_text(HOURLY % name)
    run(options, "run", folder / "job.pbtxt", "--output", folder / "out", "--device", "cpu")
    write_csv(folder / "asked.csv", asked := rows_of(300))
    body, copy = json_body(asked), folder / "copy/published"
    copy.mkdir(parents=True)
    seen: dict[int, list[float]] = {}
    ended = threading.Event()

    def load(server: Server) -> int:
        count = 0
        while not ended.is_set():
            version, scores = server.score(body)
            if seen.setdefault(version, scores) != scores:
                raise RuntimeError(f"version {version} gave two sets of scores")
            count += 1
        return count

    memory = []
    with serving(options, copy) as server, concurrent.futures.ThreadPoolExecutor() as pool:
        clients: list[concurrent.futures.Future[int]] = []
        try:
            for number, version in enumerate(sorted((folder / "out/published").iterdir()), 1):
                draft = shutil.copytree(version, folder / "draft")
                if is_damaged := number == 60:
                    os.truncate(draft / "delta.safetensors", 1000)
                draft.rename(copy / version.name)
                if is_damaged:
                    server.wait_for("skipped_versions_total", 1)
                    shutil.copytree(version, copy / version.name, dirs_exist_ok=True)
                server.wait_for("version", number)
                clients = clients or [pool.submit(load, server) for _ in range(4)]
                if number == 110:
                    server.ask("PUT", "/v2/models/model/versions/80/pin")
                    server.wait_for("version", 80)
                    server.ask("DELETE", "/v2/models/model/pin")
                    server.wait_for("version", number)
                time.sleep(0.1)
                memory.append(resident_bytes(server.process.pid) / MIB)
        finally:
            ended.set()
        requests = sum(client.result() for client in clients)
    worst = 0.0
    for number, scores in seen.items():
        run(options, "merge", folder / "out", "--at", number, "--to", folder / "merged")
        printed = run(
            options, "predict", folder / "merged", folder / "asked.csv", "--device", options.device
        )
        worst = max(worst, np.abs(np.array(printed.split(), "f") - np.array(scores, "f")).max())
    quarters = [round(float(np.median(it))) for it in np.array_split(memory, 4)]
    figures = {"requests": requests, "versions_seen": len(seen), "largest_difference": float(worst)}
    print(json.dumps(figures | {"mib_in_each_quarter": quarters}))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parts = {"latency": latency, "fresh": fresh, "soak": soak}
    parser.add_argument("part", choices=parts)
    parser.add_argument("--lockstep", default=str(Path(__file__).parent.parent / "build/lockstep"))
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--keys", type=int, default=10_000_000)
    parser.add_argument("--versions", type=int, default=200)
    parser.add_argument("--history", choices=HISTORIES, help="gives the user a list of 20 items")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        parts[options.part](options, Path(folder))


if __name__ == "__main__":
    main()
