#!/usr/bin/env python3
"""Times `dcnv2` and `sasrec` from Parquet files, with no cache, beside `bench`. It needs PyArrow.

With --reader it times only the reader, which needs no GPU.
"""

import argparse
import json
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from commands import TIMEOUT_S
from files import Bench

# As data/synthetic/workloads.cc has them.
TABLE_ROWS = [4_000_000, 39060, 17295, 7424, 20265, 3, 7122, 1543, 63, 4_000_000, 3067956, 405282]
TABLE_ROWS += [10, 2209, 11938, 155, 4, 976, 14, *[4_000_000] * 3, 590152, 12973, 108, 36]
BAG_SIZES = [3, 2, 1, 2, 6, 1, 1, 1, 1, 7, 3, 8, 1, 6, 9, 5, 1, 1, 1, 12, 100, 27, 10, 3, 1, 1]
DCNV2 = """model { layer { dense {} } layer { name: "bottom" mlp { hidden: [512, 256, 128] } }
  layer { name: "embedding" embedding { dim: 128 } }
  layer { input: ["bottom", "embedding"] cross { layers: 3 rank: 512 } }
  layer { mlp { hidden: [1024, 1024, 512, 256] } } layer { linear { width: 1 } } }
optimizer { adagrad { learning_rate: 0.004 } }"""
SASREC = """data { items: "items.csv" sequence { name: "items" rows: 1000000 max_length: 200 } }
model { sasrec { sequence: "items" embedding_dim: 128 blocks: 4 heads: 2 }
  softmax { temperature: 1 normalize: false negatives: 512 logq: false } }
optimizer { adam { learning_rate: 0.001 } }"""
ROWS_IN_GROUP = 16384


def lists(random: np.random.Generator, lengths: np.ndarray, values: int) -> pa.Array:
    """Of ids by Zipf's law, or the ids themselves if each row has one."""
    ranks = ((values + 1.0) ** random.random(lengths.sum())).astype(np.int64) - 1
    ids = pa.array(ranks * 2654435761 % values)
    if (lengths == 1).all():
        return ids
    return pa.ListArray.from_arrays(np.concatenate([[0], lengths.cumsum()]), ids)


def dcnv2(random: np.random.Generator, rows: int) -> tuple[str, dict[str, pa.Array]]:
    columns = {"label": pa.array(random.random(rows) < 0.25)}
    data = 'label { name: "label" }'
    for i in range(13):
        columns[f"I{i}"] = pa.array(random.random(rows, np.float32))
        data += f' dense {{ name: "I{i}" }}'
    for i, (values, size) in enumerate(zip(TABLE_ROWS, BAG_SIZES, strict=True)):
        columns[f"C{i}"] = lists(random, np.full(rows, size), values)
        data += f' sparse {{ name: "C{i}" rows: {values} multi_valued: {size > 1} }}'
    return f"data {{ {data} }}\n{DCNV2}", columns


def sasrec(random: np.random.Generator, rows: int) -> tuple[str, dict[str, pa.Array]]:
    return SASREC, {"items": lists(random, random.integers(2, 202, rows), 1_000_000)}


Workload = Callable[[np.random.Generator, int], tuple[str, dict[str, pa.Array]]]
CASES: dict[str, Workload] = {"dcnv2:8192": dcnv2, "sasrec:256": sasrec}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=" or ".join(CASES))
    parser.add_argument("--lockstep", default=Path(__file__).parent.parent / "build/lockstep")
    parser.add_argument("--device", default="cuda", choices=["cpu", "cuda"])
    parser.add_argument("--batches", type=int, default=64, help="in each workload's file")
    parser.add_argument("--reader", action="store_true")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as name:
        bench = Bench(args.lockstep, args.device, [], Path(name), seconds=3)
        for case in args.cases:
            workload, batch = case.split(":")
            folder = bench.folder / workload
            folder.mkdir()
            job, columns = CASES[case](np.random.default_rng(0), args.batches * int(batch))
            pq.write_table(pa.table(columns), folder / "train.txt", row_group_size=ROWS_IN_GROUP)
            (folder / "items.csv").write_text("\n".join(["items", *map(str, range(1_000_000)), ""]))
            reading = f'train: "train.txt" parquet {{}} shuffle_on_disk: false batch_size: {batch}'
            (folder / "job.pbtxt").write_text(job.replace("data {", "data { " + reading, 1))
            if args.reader:
                command = [args.lockstep, "check", folder / "job.pbtxt", "--time"]
                line = json.loads(subprocess.check_output(command, timeout=TIMEOUT_S))
            else:
                best = bench.step(case)
                rate, _ = bench.rate(case, f"strategy.precision={best['precision']}")
                line = {"rows_per_s": round(rate), "of_bench": rate / best["samples_per_s"]}
            print(json.dumps({"case": case} | line), flush=True)


if __name__ == "__main__":
    main()
