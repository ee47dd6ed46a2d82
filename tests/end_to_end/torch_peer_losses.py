"""Prints the losses of the benchmarks' peer in each mode, from one start and on the same rows.

Usage: torch_peer_losses.py WORKLOAD,... MODE...
"""

import dataclasses
import json
import sys
from pathlib import Path

import torch

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "benchmarks"))

from peer import open_trainer
from torch_peer.workloads import WORKLOADS, draw_batch

SIZE = 4


def losses(workload, mode):
    torch.manual_seed(0)
    trainer = open_trainer(workload, SIZE, mode, "cpu")
    start = 0.1 * torch.randn(sum(workload.rows), workload.width, generator=torch.manual_seed(1))
    if mode == "eager":
        trainer.table.data.copy_(start)
    elif mode == "tuned":
        trainer.tables.values[0][: len(start)] = start
    else:
        tables = trainer.tables.bags.split_embedding_weights()
        for table, rows in zip(tables, start.split(workload.rows), strict=True):
            table[:, : workload.width] = rows
    batches = [trainer.inputs_of(draw_batch(workload, SIZE, "cpu")) for _ in range(2)]
    return [trainer.step(batch).item() for batch in batches * 2]


for name in sys.argv[1].split(","):
    workload = WORKLOADS[name]
    # Few rows, so that ids repeat within a batch and between batches.
    rows = tuple(min(count, 7) for count in workload.rows)
    small = dataclasses.replace(workload, dim=8, rows=rows, precision=torch.float32)
    print(json.dumps({"workload": name} | {mode: losses(small, mode) for mode in sys.argv[2:]}))
