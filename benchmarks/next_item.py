#!/usr/bin/env python3
"""Trains on public event logs, and prints HR@10 and NDCG@10 of each user's last event.

The figures are computed here, from what `recommend` or `predict` prints. A case is the name of a
log, for the job that `init` writes; `movielens-1m-config`; or `lastfm-din`.
"""

import argparse
import random
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from event_logs import LOGS, Histories, at_ten, from_s3rec, output_of, write_csv

CONFIGS = Path(__file__).parent.parent / "configs"
DIN_LENGTH = 50
DIN_NEGATIVES = 16


def rank_catalogue(
    options: argparse.Namespace, histories: Histories, folder: Path, job: Path | None = None
) -> tuple[float, float]:
    """`job` takes the place of the one that `init` writes."""
    events = ((user, item) for user, items in histories.items() for item in items)
    log = write_csv(folder / "events.csv", "user,item", events)
    output_of(options.program, "init", log, "--user", "user", "--item", "item", "--to", folder)
    if job:
        shutil.copy(job, folder / "job.pbtxt")
    device = ["--device", options.device]
    output_of(options.program, "run", folder / "job.pbtxt", "--output", folder / "out", *device)
    rows = ((user, "|".join(items[:-1])) for user, items in histories.items())
    asked = write_csv(folder / "asked.csv", "user,item", rows)
    lines = output_of(options.program, "recommend", folder / "out", asked, *device)
    return at_ten(zip((items[-1] for items in histories.values()), lines, strict=True))


def rank_with_din(options: argparse.Namespace, folder: Path) -> tuple[float, float]:
    """Ranks the last item among the 99 negatives that were published with the log."""
    histories = LOGS["lastfm"](options.cache)
    published = from_s3rec("LastFM_sample.txt")(options.cache)
    catalogue = sorted({item for items in histories.values() for item in items})
    generator = random.Random(0)

    def rows(user: str, end: int, negatives: list[str]) -> Iterator[tuple[object, ...]]:
        items = histories[user]
        history = "|".join(items[:end][-DIN_LENGTH:])
        return ((int(item == items[end]), user, item, history) for item in [*negatives, items[end]])

    def sampled(user: str, end: int, count: int) -> Iterator[tuple[object, ...]]:
        known = set(histories[user][:-1])
        drawn = generator.choices(catalogue, k=count)
        return rows(user, end, [item for item in drawn if item not in known])

    header = "label,user,item,history"
    steps = [(user, end) for user, items in histories.items() for end in range(1, len(items) - 2)]
    train = [row for user, end in steps for row in sampled(user, end, DIN_NEGATIVES)]
    generator.shuffle(train)
    write_csv(folder / "train.csv", header, train)
    validation = (row for user in histories for row in sampled(user, -2, 99))
    write_csv(folder / "validation.csv", header, validation)
    test = (row for user in histories for row in rows(user, -1, published[user]))
    asked = write_csv(folder / "asked.csv", header, test)
    job = shutil.copy(CONFIGS / "lastfm_din.pbtxt", folder)
    device = ["--device", options.device]
    output_of(options.program, "run", job, "--output", folder / "out", *device)
    scores = iter(output_of(options.program, "predict", folder / "out", asked, *device))
    rankings = []
    for user, items in histories.items():
        # The held-out item comes last, and so loses a tie.
        ranked = sorted([*published[user], items[-1]], key=lambda _: -float(next(scores)[0]))
        rankings.append((items[-1], ranked))
    return at_ten(rankings)


def measure(options: argparse.Namespace, case: str, folder: Path) -> tuple[float, float]:
    if case == "lastfm-din":
        return rank_with_din(options, folder)
    if case == "movielens-1m-config":
        histories = LOGS["movielens-1m"](options.cache)
        return rank_catalogue(options, histories, folder, CONFIGS / "movielens_1m.pbtxt")
    return rank_catalogue(options, LOGS[case](options.cache), folder)


def main() -> None:
    cases = [*LOGS, "movielens-1m-config", "lastfm-din"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", choices=[*cases, "all"], default="all", metavar="CASE")
    parser.add_argument("--program", type=Path, default=Path("build/lockstep"))
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--cache", type=Path, default=Path.home() / ".cache/lockstep/event_logs")
    options = parser.parse_args()
    print("| Case | HR@10 | NDCG@10 | Seconds |\n|---|---|---|---|")
    for case in cases if "all" in options.cases else options.cases:
        with tempfile.TemporaryDirectory() as folder:
            start = time.monotonic()
            hits, gain = measure(options, case, Path(folder))
            print(f"| {case} | {hits:.4f} | {gain:.4f} | {time.monotonic() - start:.0f} |")


if __name__ == "__main__":
    main()
