"""Embedding tables with fixed shapes throughout, so that a CUDA graph can hold their step."""

from collections.abc import Callable
from typing import Protocol

import torch
from torch import Tensor
from torch.nn import functional

from torch_peer.optimizer import Optimizer
from torch_peer.workloads import Batch, Workload, one_id_a_slot

# Takes the pooled rows, and gives their gradient.
Network = Callable[[Tensor], Tensor]


class Tables(Protocol):
    def inputs_of(self, batch: Batch) -> list[Tensor]:
        """The ids as a data loader would give them: reordered at most, with their repeats."""

    def train(self, inputs: list[Tensor], network: Network) -> None: ...


def stacked_ids(workload: Workload, batch: Batch) -> Tensor:
    starts = torch.tensor([0, *workload.rows[:-1]], device=batch.ids.device).cumsum(0)
    return batch.ids + starts[batch.bags % len(starts)]


def starts_of(sizes: Tensor) -> Tensor:
    return functional.pad(sizes.cumsum(0), (1, 0))


def initial_weights(rows: int, width: int, device: str) -> Tensor:
    return torch.empty(rows, width, device=device).normal_(0, 0.01)


class StackedTables:
    """All tables in one tensor, with an update that needs neither a sort nor `unique`.

    Each occurrence of an id writes its position into the id's cell, and the one that lands last
    leads: it collects the others' gradients and updates the row. The others update spare rows.
    """

    # Enough that their writes do not queue for one cache line.
    SPARE_ROWS = 4096

    def __init__(self, workload: Workload, optimizer: Optimizer, device: str) -> None:
        self.workload = workload
        self.optimizer = optimizer
        self.rows = sum(workload.rows)
        weights = initial_weights(self.rows + self.SPARE_ROWS, workload.width, device)
        self.values = optimizer.with_state(weights)
        cells = self.rows if len(self.values) > 1 else 0
        # Compiled kernels compute a row's offset in the type of its id.
        self.id_type = torch.int32 if weights.numel() < 2**31 else torch.int64
        self.leaders = torch.zeros(cells, dtype=self.id_type, device=device)

    def inputs_of(self, batch: Batch) -> list[Tensor]:
        ids = stacked_ids(self.workload, batch)
        if self.workload.bag_sizes is one_id_a_slot:
            return [ids.to(self.id_type)]
        return [it.to(self.id_type) for it in (ids, batch.bags, starts_of(batch.bag_sizes))]

    def train(self, inputs: list[Tensor], network: Network) -> None:
        gradient = network(self.look_up(*inputs)).float()
        with torch.no_grad():
            if len(self.values) == 1:
                self.descend(gradient, *inputs[:2])
            else:
                self.apply(*self.merge(gradient, *inputs[:2]))

    @torch.compile(dynamic=False)  # type: ignore[untyped-decorator]
    def look_up(self, ids: Tensor, _: Tensor = None, starts: Tensor = None) -> Tensor:
        if starts is None:
            rows = functional.embedding(ids, self.values[0])
        else:
            rows = functional.embedding_bag(ids, self.values[0], starts[:-1], mode="sum")
        return rows.to(self.workload.precision)

    @torch.compile(dynamic=False)  # type: ignore[untyped-decorator]
    def descend(self, gradient: Tensor, ids: Tensor, bags: Tensor = None) -> None:
        """SGD is linear, so repeats need no merging."""
        of_ids = gradient if bags is None else gradient[bags]
        self.values[0].index_put_((ids,), of_ids * -self.optimizer.rate, accumulate=True)

    @torch.compile(dynamic=False)  # type: ignore[untyped-decorator]
    def merge(self, gradient: Tensor, ids: Tensor, bags: Tensor = None) -> tuple[Tensor, Tensor]:
        positions = torch.arange(len(ids), dtype=ids.dtype, device=ids.device)
        self.leaders[ids] = positions
        leader = self.leaders[ids]
        of_ids = gradient if bags is None else gradient[bags]
        sums = torch.zeros_like(of_ids).index_put((leader,), of_ids, accumulate=True)
        return torch.where(leader == positions, ids, self.rows + positions % self.SPARE_ROWS), sums

    @torch.compile(dynamic=False)  # type: ignore[untyped-decorator]
    def apply(self, rows: Tensor, sums: Tensor) -> None:
        updated = self.optimizer.updated([value[rows] for value in self.values], sums)
        for value, new in zip(self.values, updated, strict=True):
            value[rows] = new


class FbgemmTables:
    """TorchRec's kernels, whose backward pass also updates the rows."""

    def __init__(self, workload: Workload, optimizer: Optimizer, device: str) -> None:
        from fbgemm_gpu import split_table_batched_embeddings_ops_training as fbgemm

        self.workload = workload
        # It takes widths that are multiples of 4.
        self.width = workload.width + -workload.width % 4
        place = (fbgemm.EmbeddingLocation.DEVICE, fbgemm.ComputeDevice.CUDA)
        if device == "cpu":
            place = (fbgemm.EmbeddingLocation.HOST, fbgemm.ComputeDevice.CPU)
        kind = {"sgd": "EXACT_SGD", "adagrad": "EXACT_ADAGRAD", "adam": "ADAM"}[optimizer.kind]
        self.bags = fbgemm.SplitTableBatchedEmbeddingBagsCodegen(
            [(rows, self.width, *place) for rows in workload.rows],
            optimizer=fbgemm.OptimType[kind],
            learning_rate=optimizer.rate,
            eps=optimizer.epsilon,
            output_dtype=fbgemm.SparseType.from_dtype(workload.precision),
            bounds_check_mode=fbgemm.BoundsCheckMode.NONE,
            stochastic_rounding=False,
        )
        for weights in self.bags.split_embedding_weights():
            weights.normal_(0, 0.01)

    def inputs_of(self, batch: Batch) -> list[Tensor]:
        tables = len(self.workload.rows)
        by_table = (batch.bags % tables).argsort(stable=True)
        return [batch.ids[by_table], starts_of(batch.bag_sizes.view(-1, tables).T.flatten())]

    def train(self, inputs: list[Tensor], network: Network) -> None:
        rows = self.bags(*inputs).view(-1, self.width)
        rows.backward(network(rows.detach()))
