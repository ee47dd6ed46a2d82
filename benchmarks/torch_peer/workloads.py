"""Each workload's tables, optimizer and batches. data/synthetic/workloads.cc has Lockstep's."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from torch_peer import models

# fmt: off
KAGGLE = (
    1460, 583, 10131227, 2202608, 305, 24, 12517, 633, 3, 93145, 5683, 8351593, 3194,
    27, 14992, 5461306, 10, 5652, 2173, 4, 7046547, 18, 15, 286181, 105, 142572,
)
MLPERF = (
    4000000, 39060, 17295, 7424, 20265, 3, 7122, 1543, 63, 4000000, 3067956, 405282, 10,
    2209, 11938, 155, 4, 976, 14, 4000000, 4000000, 4000000, 590152, 12973, 108, 36,
)
# fmt: on
MLPERF_BAGS = (3, 2, 1, 2, 6, 1, 1, 1, 1, 7, 3, 8, 1, 6, 9, 5, 1, 1, 1, 12, 100, 27, 10, 3, 1, 1)
SMALL = tuple(min(rows, 80_000) for rows in KAGGLE)
# A prime above every table's size, which moves the frequent ids apart.
SPREAD = 1_000_000_007

# From a batch's numbers, how many ids each of its bags has. Bag b looks into table b % tables. The
# sum is the same for every batch, since a CUDA graph has fixed shapes.
BagSizes = Callable[[Tensor], Tensor]


def fixed(sizes: tuple[int, ...], numbers: Tensor) -> Tensor:
    return torch.tensor(sizes, device=numbers.device).repeat(len(numbers))


def one_id_a_slot(numbers: Tensor) -> Tensor:
    return fixed((1,) * models.SLOTS, numbers)


def scattered(slots: int, mean: int, numbers: Tensor) -> Tensor:
    bags = len(numbers) * slots
    return torch.randint(bags, (bags * mean,), device=numbers.device).bincount(minlength=bags)


def padded(longest: int, numbers: Tensor) -> Tensor:
    """Also writes each example's length, uniform from 1 up, over its first number."""
    count = len(numbers)
    numbers[:, 0] = 1 + (2 * torch.randperm(count) + 1) * longest // (2 * count)
    return models.is_before(numbers[:, 0], longest).long()


def history_and_candidate(numbers: Tensor) -> Tensor:
    events = nn.functional.pad(padded(100, numbers), (0, 1), value=1)
    return events.flatten().repeat_interleave(2)


def items_and_negatives(length: int, numbers: Tensor) -> Tensor:
    items = padded(length + 1, numbers).flatten()
    return nn.functional.pad(items, (0, models.NEGATIVES), value=1)


@dataclass(frozen=True)
class Workload:
    model: Callable[[int], nn.Module]
    dim: int
    rows: tuple[int, ...]
    optimizer: str
    rate: float
    bag_sizes: BagSizes = one_id_a_slot
    precision: torch.dtype = torch.bfloat16
    # Of a table's row, beyond `dim`.
    extra_columns: int = 0

    @property
    def width(self) -> int:
        return self.dim + self.extra_columns


def next_item(block: Callable[[int], nn.Module], length: int, dim: int) -> Workload:
    model = partial(models.NextItem, block, length)
    return Workload(model, dim, (10**6,), "adam", 0.001, partial(items_and_negatives, length))


WORKLOADS = {
    "deepfm": Workload(
        models.DeepFm, 9, SMALL, "adam", 0.001, precision=torch.float32, extra_columns=1
    ),
    "dlrm": Workload(models.Dlrm, 128, KAGGLE, "sgd", 0.1),
    "slotdnn": Workload(
        models.SlotDnn, 16, (10**5,) * 100, "adagrad", 0.01, partial(scattered, 100, 3)
    ),
    "dcnv2": Workload(models.DcnV2, 128, MLPERF, "adagrad", 0.004, partial(fixed, MLPERF_BAGS)),
    "mmoe": Workload(models.Mmoe, 16, SMALL, "adam", 0.001),
    "din": Workload(models.Din, 32, (10**6, 10**4), "adam", 0.001, history_and_candidate),
    "sasrec": next_item(models.TransformerBlock, 200, 128),
    "hstu": next_item(models.HstuBlock, 512, 256),
    "twotower": Workload(models.TwoTower, 64, SMALL, "adagrad", 0.01),
}


@dataclass
class Batch:
    bag_sizes: Tensor
    # Of each id, in the order of the bags. An id counts from the start of its table.
    bags: Tensor
    ids: Tensor
    numbers: Tensor
    label: Tensor


def draw_batch(workload: Workload, size: int, device: str) -> Batch:
    """Ids follow a Zipf distribution with an exponent of about 1."""
    numbers = torch.rand(size, models.NUMBERS, device=device)
    bag_sizes = workload.bag_sizes(numbers)
    bags = torch.repeat_interleave(bag_sizes)
    rows = torch.tensor(workload.rows, device=device)[bags % len(workload.rows)]
    place = torch.expm1(torch.rand_like(rows, dtype=torch.float64) * rows.double().log1p()).long()
    label = torch.full((size,), 0.25, device=device).bernoulli()
    return Batch(bag_sizes, bags, place * SPREAD % rows, numbers, label)
