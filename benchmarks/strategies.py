"""Measures what sharding, offload and mixed precision save and cost. Prints one JSON line a case.

memory  the state that outlives a step, read while the ranks wait for their first batch, and the
        peak; each less a tiny model's on as many ranks, which is CUDA's and NCCL's own
copies  the speed of offload's copies, from a profile's trace, beside PyTorch's pinned copies
adult   the AUC in each precision
"""

import argparse
import json
import random
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from commands import MIB, memory_meter, polls, started

ROOT = Path(__file__).resolve().parents[1]
LAYERS = 13
FEATURES = 16
# On a CPU, the filter's own short-lived processes count too.
NOISE_BYTES = 8 * MIB
OFFLOAD = "strategy.offload.optimizer=true"
MEMORY_CASES = [(1, []), (4, ["strategy.sharding=PARAMETERS"]), (1, [OFFLOAD])]
COPY_CASES = [
    [OFFLOAD, "strategy.offload.streams=1"],
    [OFFLOAD],
    ["strategy.offload.parameters=true"],
]

Record = dict[str, Any]


class Bench:
    def __init__(self, options: argparse.Namespace, folder: Path) -> None:
        self.options = options
        self.folder = folder
        self.job = folder / "job.pbtxt"
        self.own_bytes: dict[int, tuple[int, int]] = {}
        self.used_by = memory_meter(options.device)
        rng = random.Random(0)
        rows = (
            [1, rng.randrange(2), FEATURES, *(rng.random() for _ in range(FEATURES))]
            for _ in range(options.batch)
        )
        (folder / "rows.txt").write_text("".join(" ".join(map(str, row)) + "\n" for row in rows))
        self.job.write_text(f"""
            data {{ train: "rows.txt" shuffle: false batch_size: {options.batch}
                    multislot {{ slot {{ name: "y" }} slot {{ name: "x" type: FLOAT }} }}
                    label {{ name: "y" }} dense {{ name: "x" width: {FEATURES} }} }}
            model {{ dnn {{}} }} optimizer {{ adam {{}} }} checkpoint {{ keep: 0 }}""")

    def command(self, *arguments: object, settings: list[str]) -> list[str]:
        command = [self.options.lockstep, *arguments, "--device", self.options.device]
        command += [word for setting in settings for word in ("--set", setting)]
        return list(map(str, command))

    def lockstep(self, *arguments: object, settings: list[str]) -> str:
        command = self.command(*arguments, settings=settings)
        done = subprocess.run(command, capture_output=True, text=True, timeout=300)
        if done.returncode != 0:
            raise SystemExit(done.stderr)
        return done.stdout

    def empty_output(self) -> Path:
        shutil.rmtree(self.folder / "out", ignore_errors=True)
        return self.folder / "out"

    def held_bytes(self, ranks: int, settings: list[str]) -> tuple[int, int]:
        """What all ranks hold before their first batch, and the most that they ever hold."""
        waiting, gate = self.folder / "waiting", self.folder / "gate"
        waiting.unlink(missing_ok=True)
        gate.unlink(missing_ok=True)
        # The pause between epochs lets a tiny model's peak be seen.
        hold = "touch waiting; until [ -e gate ]; do sleep 0.05; done; sleep 0.3; cat"
        settings = [*settings, f"data.pipe_command={hold}", "epochs=2"]
        run = ["run", self.job, "--output", self.empty_output(), "--ranks", ranks]
        state = peak = 0
        changed = time.monotonic()
        with started(self.command(*run, settings=settings)) as process:
            for _ in polls(process, 300):
                used = self.used_by(process)
                peak = max(peak, used)
                if gate.exists():
                    continue
                if not waiting.exists() or abs(used - state) > NOISE_BYTES:
                    state, changed = used, time.monotonic()
                elif time.monotonic() - changed > self.options.settle:
                    gate.touch()
        return state, peak

    def memory(self, ranks: int, settings: list[str]) -> Record:
        large, tiny = ([*settings, layers_of(width)] for width in (self.options.width, 16))
        plan = json.loads(
            self.lockstep("plan", self.job, "--memory", "--ranks", ranks, settings=large)
        )
        record: Record = {"ranks": ranks, "settings": settings}
        record |= {name.replace("_bytes", "_mib"): size // MIB for name, size in plan.items()}
        if ranks not in self.own_bytes:
            self.own_bytes[ranks] = self.held_bytes(ranks, tiny)
        held = zip(self.held_bytes(ranks, large), self.own_bytes[ranks], strict=True)
        for name, (used, own) in zip(("state", "peak"), held, strict=True):
            record[f"measured_{name}_mib"] = round((used - own) / ranks / MIB)
        return record

    def copies(self, settings: list[str]) -> Record:
        (self.folder / "long.txt").write_text((self.folder / "rows.txt").read_text() * 8)
        output = self.empty_output()
        profiled = [layers_of(self.options.width), "data.train=long.txt", "debug.profile=true"]
        self.lockstep("run", self.job, "--output", output, settings=[*settings, *profiled])
        trace = output / "profile/rank-0.trace.json"
        if self.options.keep_trace:
            shutil.copy(trace, self.options.keep_trace)
        events = json.loads(trace.read_text())["traceEvents"]
        spans = [event for event in events if event["ph"] == "X" and event["args"]["step"] == 6]
        kernels = [span for span in spans if span["cat"] == "main"]
        begin = min(span["ts"] for span in spans)
        record: Record = {
            "settings": settings,
            "step_ms": round((max(map(end, spans)) - begin) / 1e3, 1),
        }
        for stream, other in (("in", "out"), ("out", "in")):
            moves = [span for span in spans if span["cat"] == stream]
            opposite = [span for span in spans if span["cat"] == other]
            # Both directions share the link, so a copy's limit depends on having it alone.
            alone = [m for m in moves if sum(overlap(m, o) for o in opposite) < 0.1 * m["dur"]]
            beside = sum(overlap(kernel, move) for kernel in kernels for move in moves)
            record[f"{stream}_gb_s"] = gb_per_s(moves)
            record[f"{stream}_alone_gb_s"] = gb_per_s(alone)
            record[f"{stream}_alone"] = f"{len(alone)} of {len(moves)}"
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


def gb_per_s(spans: list[Record]) -> float | None:
    busy = sum(span["dur"] for span in spans)
    return round(sum(span["args"]["bytes"] for span in spans) / busy / 1e3, 1) if busy else None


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
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("part", choices=["memory", "copies", "adult"])
    parser.add_argument("--lockstep", type=Path, default=ROOT / "build/lockstep")
    parser.add_argument("--device", default="cuda", choices=["cuda", "cpu"])
    parser.add_argument("--adult", type=Path, help="a folder with adult.data and adult.test")
    parser.add_argument("--width", type=int, default=4096, help="4096 gives 201 M parameters")
    parser.add_argument("--batch", type=int, default=4096)
    parser.add_argument("--keep-trace", type=Path, help="where to leave an offloaded run's trace")
    parser.add_argument("--settle", type=float, default=2, help="seconds that memory must be still")
    options = parser.parse_args()
    if options.part == "adult" and not options.adult:
        parser.error("that part needs --adult")
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(options, Path(folder))
        records: Iterable[Record]
        if options.part == "memory":
            records = (bench.memory(*case) for case in MEMORY_CASES)
        elif options.part == "copies":
            records = map(bench.copies, COPY_CASES)
        else:
            records = map(bench.adult_auc, ["FP32", "BF16", "FP16"])
        for record in records:
            print(json.dumps(record), flush=True)
    if options.part == "copies" and options.device == "cuda":
        print(json.dumps(pinned_bandwidth()))


if __name__ == "__main__":
    main()
