"""The rows and the jobs of the models in torch_sequences.py. It needs no PyTorch itself."""

import gzip

import numpy as np
from torch_jobs import TABLE_ROWS

MAX_LENGTH = 6
ITEMS = 30
SHARE = 8
# The rows of each of three lanes. The first ends in step 50.
LANE_ROWS = [50 * SHARE - 3, 203, 21]
COLUMNS = ["click", "weight", "x", "user", "item", "kind", "items", "kinds", "times"]

SEQUENCES = """
    sequence { name: "items" table: "item" max_length: LENGTH ROWS }
    sequence { name: "kinds" table: "kind" max_length: LENGTH ROWS }
    sequence { name: "times" times: true max_length: LENGTH }
"""
CANDIDATE = 'dense { name: "x" } sparse { name: ["user", "item", "kind"] ROWS }'
CLICKS = 'label { name: "click" }' + CANDIDATE + SEQUENCES
TOWERS = """two_tower { user: ["user", "items", "x"] item: ["item", "kind"]
                        embedding_dim: 4 hidden: 12 width: 6 }"""

# Each has its data, and its model.
MODELS = {
    "din": (
        CLICKS,
        """din { history: ["items", "kinds"] candidate: ["item", "kind"] embedding_dim: 4
                 attention: [10, 5] hidden: [12, 6] activation: DICE }""",
    ),
    "encoders": (
        CLICKS,
        """dnn { embedding_dim: 4 hidden: 12 }
           encoder { sequence: "items" candidate: "item" target_attention { hidden: 5 } }
           encoder { sequence: "kinds" self_attention { heads: 2 hidden: 6 } }""",
    ),
    "sequence_layers": (
        CLICKS,
        """
        layer { name: "candidate" embedding { slot: ["item", "kind"] dim: 5 } }
        layer { name: "user" embedding { slot: "user" dim: 10 } }
        layer { name: "history" sequence { slot: ["items", "kinds"] dim: 5 } }
        layer { input: ["history", "user"] multiply {} }
        layer { name: "placed" positions {} dropout: 0.25 }
        layer { name: "both_ways" self_attention { heads: 2 hidden: 7 causal: false } }
        layer { name: "gated" hstu { times: "times" } activation: GELU }
        layer { name: "unit" l2_norm {} }
        layer { name: "interest" input: ["unit", "candidate"]
                target_attention { hidden: [6, 3] activation: PRELU } }
        layer { name: "mean" input: "both_ways" sequence_pool {} }
        layer { name: "sum" input: "unit" sequence_pool { pooling: SUM } }
        layer { name: "max" input: "history" sequence_pool { pooling: MAX } }
        layer { name: "last" input: "gated" sequence_pool { pooling: LAST } }
        layer { name: "deep" input: ["interest", "mean", "sum", "max", "last"]
                mlp { hidden: 9 activation: GELU } }
        layer { name: "output" linear { width: 1 } }
        """,
    ),
    "sasrec": (
        SEQUENCES + 'items: "items.csv" weight: "weight"',
        """sasrec { sequence: ["items", "kinds"] embedding_dim: 16 hidden: 12 }
           softmax { negatives: 9 temperature: 0.5 } dropout: 0.2""",
    ),
    "hstu": (
        SEQUENCES + 'items: "items.csv"',
        """hstu { sequence: "items" times: "times" embedding_dim: 16 }
           softmax { negatives: 0 temperature: 2 normalize: false } dropout: 0.2""",
    ),
    "two_tower": (
        CANDIDATE + SEQUENCES + 'items: "items.csv"',
        TOWERS + "softmax { temperature: 0.5 }",
    ),
    "labelled_towers": (CLICKS + 'items: "items.csv"', TOWERS + "softmax { temperature: 0.5 }"),
}


def make_rows(count, seed, longest):
    """Some histories are empty, and some are longer than the model reads."""
    random = np.random.default_rng(seed)
    rows = []
    for _ in range(count):
        user, length = int(random.integers(20)), int(random.integers(longest + 4))
        items = ((user + np.cumsum(random.integers(3, size=length))) % ITEMS).tolist()
        item = int((user + length + random.integers(6)) % ITEMS)
        gaps = np.exp(random.uniform(0, 14, size=length)).astype(int)
        rows.append(
            {
                "click": int(random.random() < (0.8 if item in items else 0.3)),
                "weight": float(random.choice([0, 0.5, 1, 3])),
                "x": round(float(random.normal()), 2),
                "user": user,
                "item": item,
                "kind": item % 7,
                "items": items,
                "kinds": [each % 7 for each in items],
                "times": (1_700_000_000 + np.cumsum(gaps)).tolist(),
            }
        )
    return rows


def write_rows(path, rows, columns=COLUMNS):
    def cell(value):
        return "|".join(map(str, value)) if isinstance(value, list) else str(value)

    lines = [",".join(columns), *(",".join(cell(row[name]) for name in columns) for row in rows)]
    text = ("\n".join(lines) + "\n").encode()
    path.write_bytes(gzip.compress(text) if path.suffix == ".gz" else text)
    return path


def catalogue():
    return [{"item": item, "kind": item % 7} for item in range(ITEMS)]


def write_job(folder, model, *, growing=False, length=MAX_LENGTH, lane_rows=LANE_ROWS):
    """Writes a job and its files. Returns the job's path, and the rows of each lane."""
    lanes = [make_rows(count, lane, length) for lane, count in enumerate(lane_rows)]
    # A compressed file goes to one lane whole.
    for lane, rows in enumerate(lanes):
        write_rows(folder / f"part-{lane}.gz", rows)
    write_rows(folder / "items.csv", catalogue(), ["item", "kind"])
    data, text = MODELS[model]
    data = data.replace("LENGTH", str(length))
    (folder / "job.pbtxt").write_text(f"""
        data {{
          train: "part-*.gz"
          {data.replace("ROWS", "" if growing else f"rows: {TABLE_ROWS}")}
          batch_size: {SHARE * len(lanes)}
          lanes: {len(lanes)}
          shuffle: false
        }}
        model {{ {text} }}
        optimizer {{ adagrad {{ learning_rate: 0.05 initial_accumulator: 0.01 }} }}
        strategy {{ precision: FP32 }}
    """)
    return folder / "job.pbtxt", lanes


def batches_of(lanes):
    """Each row also gets the number of its lane."""
    return [
        [row | {"lane": lane} for lane, rows in enumerate(lanes) for row in rows[at : at + SHARE]]
        for at in range(0, len(lanes[0]), SHARE)
    ]


def distance(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)
