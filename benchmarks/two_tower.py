#!/usr/bin/env python3
"""Trains `two_tower` on MovieLens-100K beside the same model in PyTorch, and prints Recall@10.

It also loads the item vectors in FAISS, and counts the users for whom FAISS finds the ten items
that `recommend` prints. It needs `pip install torch faiss-cpu`.
"""

import argparse
import shutil
import statistics
import tempfile
from pathlib import Path

import faiss
import numpy as np
import torch
from event_logs import LOGS, Histories, at_ten, output_of, write_csv
from torch import nn

LENGTH, WIDTH, HIDDEN, BATCH, EPOCHS, RATE, TEMPERATURE = 10, 64, 128, 512, 10, 0.002, 0.1
JOB = f"""
    data {{
      train: "train.csv"
      items: "items.csv"
      sparse {{ name: ["user", "item"] }}
      sequence {{ name: "history" table: "item" max_length: {LENGTH} }}
      batch_size: {BATCH}
    }}
    model {{
      two_tower {{
        user: ["user", "history"] item: "item"
        embedding_dim: {WIDTH} hidden: {HIDDEN} width: {WIDTH}
      }}
      softmax {{ temperature: {TEMPERATURE} }}
    }}
    optimizer {{ adam {{ learning_rate: {RATE} }} }}
    epochs: {EPOCHS}
"""

# A user, an item, and the items before it.
Row = tuple[str, str, list[str]]


class Towers(nn.Module):  # type: ignore[misc]
    def __init__(self, users: int, items: int) -> None:
        super().__init__()
        self.users = nn.Embedding(users, WIDTH)
        self.items = nn.Embedding(items, WIDTH)
        self.user_tower, self.item_tower = (
            nn.Sequential(nn.Linear(inputs, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, WIDTH))
            for inputs in (2 * WIDTH, WIDTH)
        )
        for table in (self.users, self.items):
            nn.init.normal_(table.weight, std=0.02)

    def of_users(self, users: torch.Tensor, histories: torch.Tensor) -> torch.Tensor:
        history = nn.functional.embedding_bag(histories, self.items.weight, padding_idx=0)
        vectors = self.user_tower(torch.cat([self.users(users), history], 1))
        return nn.functional.normalize(vectors) / TEMPERATURE

    def of_items(self, items: torch.Tensor) -> torch.Tensor:
        return nn.functional.normalize(self.item_tower(self.items(items)))


def tensors_of(rows: list[Row]) -> list[torch.Tensor]:
    """Ids count from 1, so 0 pads a history."""
    users, items, histories = zip(*rows, strict=True)
    padded = [(["0"] * LENGTH + history)[-LENGTH:] for history in histories]
    return [torch.from_numpy(np.array(column).astype(int)) for column in (users, items, padded)]


def torch_rankings(train: list[Row], test: list[Row], items: int, seed: int) -> list[list[str]]:
    torch.manual_seed(seed)
    model = Towers(len(test) + 1, items + 1)
    optimizer = torch.optim.Adam(model.parameters(), RATE)
    users, targets, histories = tensors_of(train)
    log_counts = torch.bincount(targets).log()
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(train)).split(BATCH):
            ids = targets[batch]
            logits = model.of_users(users[batch], histories[batch]) @ model.of_items(ids).T
            repeats = (ids[:, None] == ids) & ~torch.eye(len(ids), dtype=torch.bool)
            logits = (logits - log_counts[ids]).masked_fill(repeats, -torch.inf)
            optimizer.zero_grad()
            nn.functional.cross_entropy(logits, torch.arange(len(ids))).backward()
            optimizer.step()
    users, _, histories = tensors_of(test)
    scores = model.of_users(users, histories) @ model.of_items(torch.arange(1, items + 1)).T
    return [[str(place + 1) for place in order] for order in scores.argsort(1, True).tolist()]


def unseen(rankings: list[list[str]], test: list[Row]) -> list[list[str]]:
    return [
        [item for item in ranked if item not in seen][:10]
        for ranked, seen in zip(rankings, (set(row[2]) for row in test), strict=True)
    ]


def faiss_rankings(program: Path, folder: Path, catalogue: list[str]) -> list[list[str]]:
    users, items = (
        np.array(output_of(program, "predict", folder / "out", folder / name, "--layer", layer))
        for layer, name in [("user", "test.csv"), ("item", "items.csv")]
    )
    index = faiss.IndexFlatIP(WIDTH)
    index.add(items.astype(np.float32))
    _, found = index.search(users.astype(np.float32), len(catalogue))
    return [[catalogue[place] for place in order] for order in found]


def compare(program: Path, histories: Histories, folder: Path, seeds: int) -> None:
    train = [
        (user, items[end], items[:end][-LENGTH:])
        for user, items in histories.items()
        for end in range(1, len(items) - 1)
    ]
    test = [(user, items[-1], items[:-1]) for user, items in histories.items()]
    catalogue = sorted({item for items in histories.values() for item in items}, key=int)
    for name, rows in [("train.csv", train), ("test.csv", test)]:
        cells = ((user, item, "|".join(history)) for user, item, history in rows)
        write_csv(folder / name, "user,item,history", cells)
    write_csv(folder / "items.csv", "item", zip(catalogue))
    held_out = [row[1] for row in test]
    ours, theirs, equal = [], [], 0
    for seed in range(seeds):
        (folder / "job.pbtxt").write_text(f"{JOB} seed: {seed}")
        shutil.rmtree(folder / "out", ignore_errors=True)
        output_of(program, "run", folder / "job.pbtxt", "--output", folder / "out")
        lines = output_of(program, "recommend", folder / "out", folder / "test.csv")
        found = unseen(faiss_rankings(program, folder, catalogue), test)
        equal += sum(map(list.__eq__, lines, found))
        ours.append(at_ten(zip(held_out, lines, strict=True))[0])
        ranked = unseen(torch_rankings(train, test, len(catalogue), seed), test)
        theirs.append(at_ten(zip(held_out, ranked, strict=True))[0])
    for name, recalls in [("Lockstep", ours), ("PyTorch", theirs)]:
        each = ", ".join(f"{recall:.4f}" for recall in recalls)
        print(f"{name}: Recall@10 {statistics.mean(recalls):.4f} ({each})")
    print(f"FAISS gives the same ten items, in order, for {equal} of {seeds * len(test)} users")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", type=Path, default=Path("build/lockstep"))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--cache", type=Path, default=Path.home() / ".cache/lockstep/event_logs")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        compare(options.program, LOGS["movielens-100k"](options.cache), Path(folder), options.seeds)


if __name__ == "__main__":
    main()
