#!/usr/bin/env python3
"""Times a workload of `lockstep bench` in PyTorch, and prints a JSON line for each case and mode.

eager    sparse gradients and torch.optim; the default on the CPU
tuned    torch.compile and a sparse update of fixed shape; on a GPU, all in one CUDA graph
fbgemm   the same with TorchRec's table kernels, which `pip install fbgemm-gpu` installs

On a GPU, the default is `tuned`, and `fbgemm` too where it is installed.
"""

import argparse
import dataclasses
import gc
import importlib.util
import json
import statistics
import time
from typing import Any

import torch
from torch_peer.tables import FbgemmTables, StackedTables
from torch_peer.trainers import Compiled, Eager, Replayed, Trainer
from torch_peer.workloads import WORKLOADS, Workload, draw_batch

MODES = ["eager", "tuned", "fbgemm"]


def open_trainer(workload: Workload, size: int, mode: str, device: str) -> Trainer:
    if mode == "eager":
        return Eager(workload, device)
    trainer = Compiled(workload, device, FbgemmTables if mode == "fbgemm" else StackedTables)
    return Replayed(trainer, draw_batch(workload, size, device)) if device == "cuda" else trainer


def measure(workload: Workload, size: int, mode: str, device: str, rounds: int) -> dict[str, Any]:
    """The median of the rounds, after one that warms up. The batches are on the device."""
    on_gpu = device == "cuda"
    torch.manual_seed(1)
    torch.compiler.reset()
    gc.collect()
    if on_gpu:
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
    began = time.perf_counter()
    trainer = open_trainer(workload, size, mode, device)
    example = draw_batch(workload, size, device)
    first_loss = trainer.step(trainer.inputs_of(example)).item()
    line = {"first_step_s": round(time.perf_counter() - began, 1), "ids": len(example.ids)}
    if on_gpu:
        line["peak_mib"] = torch.cuda.max_memory_allocated() // 2**20
    count = 256 if on_gpu else 32
    batches = [trainer.inputs_of(draw_batch(workload, size, device)) for _ in range(count)]
    times = []
    for _ in range(1 + rounds):
        began = time.perf_counter()
        # Reading the loss waits for the device.
        loss = [trainer.step(batch) for batch in batches][-1].item()
        times.append((time.perf_counter() - began) / count)
    return {
        "step_us": round(statistics.median(times[1:]) * 1e6, 1),
        "first_loss": round(first_loss, 4),
        "loss": round(loss, 4),
        **line,
        "device": torch.cuda.get_device_name() if on_gpu else device,
    }


def case_of(text: str) -> tuple[str, int]:
    name, _, size = text.partition(":")
    if name not in WORKLOADS or not size.isdecimal() or int(size) == 0:
        raise argparse.ArgumentTypeError(
            f"{text!r} is not WORKLOAD:BATCH, with one of {', '.join(WORKLOADS)}"
        )
    return name, int(size)


def modes_of(text: str) -> list[str]:
    modes = text.split(",")
    if not set(modes) <= set(MODES):
        raise argparse.ArgumentTypeError(f"{text!r} is not a list of {', '.join(MODES)}")
    return modes


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("cases", nargs="+", type=case_of, metavar="WORKLOAD:BATCH")
    parser.add_argument("--device", default="cuda", choices=["cpu", "cuda"])
    parser.add_argument("--modes", type=modes_of, metavar="MODE,...")
    parser.add_argument("--dim", type=int, help="another width for the embeddings")
    parser.add_argument("--most-rows", type=int, default=2**31, help="cuts each table to this")
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    has_fbgemm = importlib.util.find_spec("fbgemm_gpu") is not None
    if "fbgemm" in (options.modes or []) and not has_fbgemm:
        parser.error("the mode fbgemm needs `pip install fbgemm-gpu`")
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU; pass --device cpu")
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    modes = options.modes or (["eager"] if options.device == "cpu" else MODES[1 : 2 + has_fbgemm])
    torch.set_float32_matmul_precision("high" if options.device == "cuda" else "highest")
    torch.set_flush_denormal(True)
    for name, size in options.cases:
        workload = WORKLOADS[name]
        workload = dataclasses.replace(
            workload,
            dim=options.dim or workload.dim,
            rows=tuple(min(rows, options.most_rows) for rows in workload.rows),
            precision=workload.precision if options.device == "cuda" else torch.float32,
        )
        for mode in modes:
            line = measure(workload, size, mode, options.device, options.rounds)
            print(json.dumps({"workload": name, "batch": size, "mode": mode, **line}), flush=True)


if __name__ == "__main__":
    main()
