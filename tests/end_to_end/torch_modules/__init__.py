"""Modules to import. Each function named `case_NAME` gives one. This file needs no PyTorch."""

import json
import re
from pathlib import Path

import numpy as np

BATCH_SIZE = 16
STEPS = 50
RATE = 0.05
USERS, ITEMS, KINDS = 20, 30, 7
# The lists that are shorter in the file than in the module.
PADDED = {"history": 6, "long": 16}


def names_in(file):
    text = Path(__file__).with_name(f"{file}.py").read_text()
    return [f"{file}.{name}" for name in re.findall(r"^def case_(\w+)", text, re.MULTILINE)]


def make_rows(count=STEPS * BATCH_SIZE - 3):
    random, rows = np.random.default_rng(11), []
    for _ in range(count):
        user, item, kind = random.integers([0, 1, 0], [USERS, ITEMS, KINDS]).tolist()
        x = random.normal(size=5).round(3).tolist()
        signal = x[0] + user % 2 - item % 3 / 2
        row = {"user": user, "item": item, "kind": kind, "x": x, "other": item * 7 % 29 + 1}
        for name, length in PADDED.items():
            row[name] = random.integers(1, ITEMS, random.integers(1, length + 1)).tolist()
        row["next"], row["wrong"] = random.integers(1, ITEMS, (2, 6)).tolist()
        row["times"] = (1_700_000_000_000 + random.integers(1, 900, 6).cumsum()).tolist()
        row["price"] = round(random.uniform(0.1, 1), 3)
        row["click"], row["buy"] = (int(signal + random.normal() > it) for it in (0, 1))
        row["grade"] = len(rows) % 2 if len(rows) < 4 else kind % 5 - 1
        rows.append(row | {"spend": round(signal / 2 + random.normal() / 4, 3)})
    return rows


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path
