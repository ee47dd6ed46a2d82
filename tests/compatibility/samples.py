"""Synthetic rows, and small jobs that train on them."""

import random

from workspace import Workspace

HOURS = [f"2026-03-01/{hour:02}" for hour in range(4)]
DIVERGING = ["--set", "optimizer=sgd { learning_rate: 1e38 weight_decay: 1 }"]

# On two ranks, this job and the next take 9 steps an epoch.
FIXED_JOB = """name: "fixed"
data {
  train: "train.csv"
  eval: "eval.csv"
  csv {}
  label { name: "clicked" }
  dense { name: "price" transform: LOG1P standardize: true }
  sparse { name: ["user", "city"] rows: 7 }
  batch_size: 8
}
model { dnn { embedding_dim: 2 hidden: 4 } }
optimizer { adam { learning_rate: 0.05 } }
early_stopping { patience: 9 }
strategy { bucket_bytes: 4096 }
epochs: 2
seed: 1
"""

GROWING_JOB = """name: "growing"
data {
  train: "train.csv"
  csv {}
  label { name: "clicked" }
  dense { name: "price" transform: LOG1P }
  sparse { name: ["user", "city"] }
  batch_size: 8
}
model { dnn { embedding_dim: 2 hidden: 4 } }
optimizer { momentum { learning_rate: 0.05 } }
table_optimizer { rowwise_adagrad { learning_rate: 0.2 } }
growth { admit_after: 2 max_idle_steps: 6 sweep_steps: 5 }
epochs: 2
seed: 2
"""

HOURLY_JOB = f"""name: "hourly"
data {{
  csv {{}}
  label {{ name: "clicked" }}
  dense {{ name: "price" transform: LOG1P }}
  sparse {{ name: "user" }}
  sparse {{ name: "city" rows: 31 }}
  batch_size: 8
}}
model {{ dnn {{ embedding_dim: 2 hidden: 4 }} }}
optimizer {{ adagrad {{ learning_rate: 0.1 }} }}
growth {{ max_idle_steps: 1 sweep_steps: 1 }}
partitions {{ folder: "logs" last: "{HOURS[2]}" }}
checkpoint {{ keep: 1 }}
seed: 3
"""

# Models of a history, which read `histories.csv`.
HISTORY_JOBS = {
    "din": """data {
  train: "histories.csv"
  label { name: "clicked" }
  sparse { name: "item" table: "items" }
  sequence { name: "history" table: "items" max_length: 5 }
}
model { din { embedding_dim: 4 history: "history" candidate: "item" attention: 4 hidden: 4 } }
""",
    **{
        preset: f"""data {{
  train: "histories.csv"
  items: "items.csv"
  sequence {{ name: "history" max_length: 5 }}
}}
model {{ {preset} {{ sequence: "history" embedding_dim: 8 blocks: 1 heads: 1 }} }}
"""
        for preset in ("sasrec", "hstu")
    },
}


def history_rows(count: int, seed: int) -> str:
    rng = random.Random(seed)
    lines = ["clicked,item,history"]
    for _ in range(count):
        item, *history = map(str, rng.sample(range(1, 16), rng.randrange(3, 7)))
        lines.append(f"{rng.randrange(2)},{item},{'|'.join(history)}")
    return "\n".join(lines) + "\n"


def click_rows(count: int, seed: int) -> str:
    rng = random.Random(seed)
    lines = ["clicked,bought,price,user,city,tags,size"]
    for _ in range(count):
        user, city = rng.randrange(16), rng.choice(["Oslo", "Lima", "Pune", "Köln"])
        clicked = int(rng.random() < 0.1 + user / 20)
        tags = f"a:{rng.randrange(1, 4)}|b:1"
        lines.append(f"{clicked},{rng.randrange(2)},{rng.randrange(99)},u{user},{city},{tags},1|2")
    return "\n".join(lines) + "\n"


def write_samples(space: Workspace) -> None:
    space.write("train.csv", click_rows(64, seed=1))
    space.write("eval.csv", click_rows(24, seed=2))
    for number, hour in enumerate(HOURS):
        space.write(f"logs/{hour}/part.csv", click_rows(16, seed=10 + number))
        space.write(f"logs/{hour}/_SUCCESS", "")
    space.write("fixed.pbtxt", FIXED_JOB)
    space.write("growing.pbtxt", GROWING_JOB)
    space.write("hourly.pbtxt", HOURLY_JOB)
