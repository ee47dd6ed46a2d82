#!/usr/bin/env python3
"""Imports the PyTorch peers' modules, and times each beside the preset of its workload.

`export` needs PyTorch, the lockstep package and the peers' file, which has `WORKLOADS`. `time`
needs only what it wrote. Sequences are padded to their longest, as the modules have them.
"""

import argparse
import json
import runpy
from pathlib import Path
from typing import Any

from steps import measure

BATCHES = {"deepfm": 8192, "dlrm": 8192, "slotdnn": 2048, "dcnv2": 8192, "mmoe": 4096}
BATCHES |= {"din": 4096, "sasrec": 256, "hstu": 128, "twotower": 8192}
OWN_LOSS = ("sasrec", "hstu", "twotower")


def with_embeddings(workload: Any) -> tuple[Any, dict[str, Any]]:
    """The module, with tables of two rows, and an example."""
    import torch
    from torch import nn

    counts = workload.ids_per_slot
    counts = counts if isinstance(counts, list) else [counts] * len(workload.slot_rows)

    class Whole(nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.model = workload.model()
            self.tables = nn.ModuleList(
                nn.Embedding(2, workload.dim)
                if it == 1
                else nn.EmbeddingBag(2, workload.dim, mode="sum")
                for it in counts
            )
            for table in self.tables:
                nn.init.normal_(table.weight, std=0.01)

        def forward(self, batch: dict[str, Any]) -> Any:
            rows = torch.stack([it(batch[f"s{at}"]) for at, it in enumerate(self.tables)], -2)
            dense = batch["dense"]
            if workload.history:
                dense = (dense * workload.history).floor() + 1
            return self.model(rows.flatten(0, -3), dense)

    example = {"dense": torch.rand(2, 13), "label": torch.ones(2)}
    for at, count in enumerate(counts):
        length = max(count, workload.positions)
        example[f"s{at}"] = torch.ones([2, length][: 1 + (length > 1)], dtype=torch.long)
    return Whole(), example


def export(name: str, workload: Any, folder: Path) -> None:
    from torch.nn import functional

    import lockstep

    def loss(module: Any, batch: dict[str, Any]) -> Any:
        if name in OWN_LOSS:
            return module(batch)
        logits = module(batch)
        labels = batch["label"][:, None].expand_as(logits) if logits.dim() > 1 else batch["label"]
        return functional.binary_cross_entropy_with_logits(logits, labels)

    def score(module: Any, batch: dict[str, Any]) -> Any:
        return module.tables[0](batch["s0"]) if name in OWN_LOSS else module(batch)

    (folder / "job.pbtxt").unlink(missing_ok=True)
    module, example = with_embeddings(workload)
    label = None if name in OWN_LOSS else "label"
    job = lockstep.from_torch(module, example, loss=loss, score=score, label=label, to=folder)
    optimizer = f"{workload.optimizer} {{ learning_rate: {workload.lr} }}"
    text = job.read_text().replace("adam { learning_rate: 0.001 }", optimizer)
    job.write_text(text + f"strategy {{ precision: {'BF16' if workload.bf16 else 'TF32'} }}\n")
    # `bench` draws its own weights, so the tables can have their sizes without 30 GB of files.
    graph = json.loads((folder / "graph.json").read_text())
    tables = [it for it in graph["tensor"] if it["name"].startswith("tables.")]
    for table, rows in zip(tables, workload.slot_rows, strict=True):
        table["dims"][0] = rows
    (folder / "graph.json").write_text(json.dumps(graph))
    (folder / "params.safetensors").write_bytes(b"")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["export", "time"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("workloads", nargs="*", default=list(BATCHES))
    parser.add_argument("--peers", type=Path)
    parser.add_argument("--lockstep", default=Path(__file__).parents[1] / "build/lockstep")
    parser.add_argument("--rounds", default="7")
    options = parser.parse_args()
    if options.action == "export":
        if options.peers is None:
            parser.error("export needs --peers")
        workloads = runpy.run_path(str(options.peers))["WORKLOADS"]
        for name in options.workloads:
            export(name, workloads[name], options.folder / name)
        return
    print("| Case | Preset, µs | Imported, µs | Ratio |\n|---|---|---|---|")
    for name in options.workloads:
        cases = [f"{it}:{BATCHES[name]}" for it in (name, options.folder / name / "job.pbtxt")]
        command = [str(options.lockstep), "bench", "--device=cuda", "--rounds", options.rounds]
        preset, imported = (it["step_us"] for it in measure(command + cases))
        print(f"| `{cases[0]}` | {preset} | {imported} | {imported / preset:.2f} |", flush=True)


if __name__ == "__main__":
    main()
