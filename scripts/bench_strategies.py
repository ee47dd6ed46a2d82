"""Measures what sharding, offload and mixed precision save and cost. Prints one JSON line a case.

Memory is the most that nvidia-smi sees during a run, less what it sees during a run of a tiny model
on as many ranks, which is CUDA's and NCCL's own. Nothing else may use the GPU meanwhile.
"""

import argparse
import json
import random
import shutil
import signal
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
LAYERS = 13
FEATURES = 16
MIB = 1 << 20
OFFLOAD = "strategy.offload.optimizer=true"
MEMORY_CASES = [(1, []), (4, ["strategy.sharding=PARAMETERS"]), (1, [OFFLOAD])]

Record = dict[str, Any]


class Bench:
    def __init__(self, options: argparse.Namespace, folder: Path) -> None:
        self.options = options
        self.folder = folder
        self.job = folder / "job.pbtxt"
        self.own_mib: dict[int, float] = {}
        names = [f"x{i}" for i in range(FEATURES)]
        rng = random.Random(0)
        rows = [[rng.randrange(2), *(rng.random() for _ in names)] for _ in range(options.batch)]
        (folder / "rows.csv").write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
        self.job.write_text(f"""
            data {{ train: "rows.csv" csv {{ columns: {["label", *names]} }}
                    label {{ name: "label" }} dense {{ name: {names} }}
                    batch_size: {options.batch} }}
            model {{ dnn {{}} }} optimizer {{ adam {{}} }} checkpoint {{ keep: 0 }}""")

    def lockstep(self, *arguments: object, settings: list[str]) -> str:
        command = [self.options.lockstep, *arguments, "--device", self.options.device]
        command += [word for setting in settings for word in ("--set", setting)]
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=300)
        if done.returncode != 0:
            raise SystemExit(done.stderr)
        return done.stdout

    def train(self, ranks: int, settings: list[str]) -> Path:
        """Returns the output folder."""
        output = self.folder / "out"
        shutil.rmtree(output, ignore_errors=True)
        self.lockstep("run", self.job, "--output", output, "--ranks", ranks, settings=settings)
        return output

    def most_mib(self, ranks: int, settings: list[str]) -> float:
        query = [
            "--query-gpu=memory.used",
            "--format=csv,noheader,nounits",
            "-i",
            "0",
            "-lms",
            "20",
        ]
        with subprocess.Popen(["nvidia-smi", *query], stdout=subprocess.PIPE, text=True) as smi:
            try:
                self.train(ranks, settings)
            finally:
                smi.send_signal(signal.SIGINT)
            return max(map(float, smi.communicate()[0].split()))

    def memory(self, ranks: int, settings: list[str]) -> Record:
        large, tiny = ([*settings, layers_of(width)] for width in (self.options.width, 16))
        # So that the tiny model's run lasts long enough to be seen.
        tiny += ["epochs=5", "data.pipe_command=cat; sleep 0.3"]
        plan = json.loads(
            self.lockstep("plan", self.job, "--memory", "--ranks", ranks, settings=large)
        )
        record: Record = {"ranks": ranks, "settings": settings}
        record |= {name.replace("_bytes", "_mib"): size // MIB for name, size in plan.items()}
        if self.options.device != "cpu":
            if ranks not in self.own_mib:
                self.own_mib[ranks] = self.most_mib(ranks, tiny)
            measured = (self.most_mib(ranks, large) - self.own_mib[ranks]) / ranks
            record["measured_peak_mib"] = round(measured)
            record["plan_error"] = round(record["peak_mib"] / measured - 1, 3)
        return record

    def copies(self, streams: int) -> Record:
        settings = [OFFLOAD, f"strategy.offload.streams={streams}", layers_of(self.options.width)]
        (self.folder / "long.csv").write_text((self.folder / "rows.csv").read_text() * 8)
        long = f"data.train={self.folder / 'long.csv'}"
        trace = self.train(1, [*settings, long, "debug.profile=true"]) / "profile/rank-0.trace.json"
        if self.options.keep_trace:
            shutil.copy(trace, self.options.keep_trace)
        events = json.loads(trace.read_text())["traceEvents"]
        spans = [event for event in events if event["ph"] == "X" and event["args"]["step"] == 6]
        kernels = [span for span in spans if span["cat"] == "main"]
        begin = min(span["ts"] for span in spans)
        record: Record = {
            "streams": streams,
            "step_ms": round((max(map(end, spans)) - begin) / 1e3, 1),
        }
        for stream in ("in", "out"):
            moves = [span for span in spans if span["cat"] == stream]
            rates = [size_of(span) / span["dur"] / 1e3 for span in moves]
            busy = sum(span["dur"] for span in moves)
            beside = sum(overlap(kernel, move) for kernel in kernels for move in moves)
            record[f"{stream}_gb_s"] = round(sum(map(size_of, moves)) / busy / 1e3, 1)
            record[f"{stream}_best_gb_s"] = round(max(rates), 1)
            record[f"compute_beside_{stream}"] = round(beside / sum(k["dur"] for k in kernels), 2)
        return record

    def adult_auc(self, precision: str) -> Record:
        output = self.folder / precision
        data = self.options.adult
        files = ["--train", data / "adult.data", "--eval", data / "adult.test", "--output", output]
        settings = [f"strategy.precision={precision}"]
        self.lockstep("run", ROOT / "configs/adult.pbtxt", *files, settings=settings)
        report = json.loads((output / "report.json").read_text())
        return {"precision": precision, "adult_auc": report["eval"]["auc"]}


def layers_of(width: int) -> str:
    return "model.dnn.hidden=" + ",".join([str(width)] * LAYERS)


def end(span: Record) -> float:
    return float(span["ts"] + span["dur"])


def overlap(a: Record, b: Record) -> float:
    return max(0.0, min(end(a), end(b)) - float(max(a["ts"], b["ts"])))


def size_of(span: Record) -> int:
    return int(span["args"]["bytes"])


def pinned_bandwidth() -> Record:
    """By PyTorch, for 256 MiB: each direction alone, and each while both run."""
    import torch  # type: ignore[import-not-found, unused-ignore]

    host = [torch.empty(256 * MIB, dtype=torch.uint8).pin_memory() for _ in range(2)]
    device = [tensor.cuda() for tensor in host]
    inward, outward = (device[0], host[0]), (host[1], device[1])
    streams = [torch.cuda.Stream() for _ in range(2)]
    record: Record = {}
    for name, copies in {"in": [inward], "out": [outward], "both": [inward, outward]}.items():
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(8):
            for stream, (to, source) in zip(streams, copies, strict=False):
                with torch.cuda.stream(stream):
                    to.copy_(source, non_blocking=True)
        torch.cuda.synchronize()
        record[f"pinned_{name}_gb_s"] = round(
            8 * 256 * MIB / (time.perf_counter() - start) / 1e9, 1
        )
    return record


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lockstep", type=Path, default=ROOT / "build/lockstep")
    parser.add_argument("--device", default="cuda", choices=["cuda", "cpu"])
    parser.add_argument("--adult", type=Path, help="a folder with adult.data and adult.test")
    parser.add_argument("--width", type=int, default=4096, help="4096 gives 201 M parameters")
    parser.add_argument("--batch", type=int, default=4096)
    parser.add_argument("--keep-trace", type=Path, help="where to leave an offloaded run's trace")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(options, Path(folder))
        if options.adult:
            with ThreadPoolExecutor() as pool:
                for record in pool.map(bench.adult_auc, ["FP32", "BF16", "FP16"]):
                    print(json.dumps(record), flush=True)
        for ranks, settings in MEMORY_CASES:
            print(json.dumps(bench.memory(ranks, settings)), flush=True)
        for streams in (1, 8):
            print(json.dumps(bench.copies(streams)), flush=True)
    if options.device == "cuda":
        print(json.dumps(pinned_bandwidth()))


if __name__ == "__main__":
    main()
