"""A training step in eager PyTorch, and one that is compiled and replayed as a CUDA graph."""

from collections.abc import Callable
from typing import Protocol

import torch
from torch import Tensor, nn
from torch.nn import functional

from torch_peer.optimizer import Optimizer
from torch_peer.tables import Tables, initial_weights, stacked_ids, starts_of
from torch_peer.workloads import Batch, Workload, one_id_a_slot


class Trainer(Protocol):
    def inputs_of(self, batch: Batch) -> list[Tensor]: ...

    def step(self, inputs: list[Tensor]) -> Tensor:
        """Gives the loss."""


def loss_of(workload: Workload, model: nn.Module, rows: Tensor, *example: Tensor) -> Tensor:
    is_mixed = workload.precision != torch.float32
    with torch.autocast(rows.device.type, torch.bfloat16, enabled=is_mixed):
        return model(rows[:, : workload.width], *example)


class Eager:
    """Sparse gradients and torch.optim."""

    def __init__(self, workload: Workload, device: str) -> None:
        self.workload = workload
        self.model = workload.model(workload.dim).to(device)
        self.table = nn.Parameter(initial_weights(sum(workload.rows), workload.width, device))
        kind = {"sgd": torch.optim.SGD, "adagrad": torch.optim.Adagrad, "adam": torch.optim.Adam}[
            workload.optimizer
        ]
        self.optimizers = [
            kind(self.model.parameters(), workload.rate, fused=True if device == "cpu" else None),
            (torch.optim.SparseAdam if kind is torch.optim.Adam else kind)(
                [self.table], workload.rate
            ),
        ]

    def inputs_of(self, batch: Batch) -> list[Tensor]:
        ids = stacked_ids(self.workload, batch)
        return [ids, starts_of(batch.bag_sizes)[:-1], batch.numbers, batch.label]

    def step(self, inputs: list[Tensor]) -> Tensor:
        ids, starts, *example = inputs
        if self.workload.bag_sizes is one_id_a_slot:
            rows = functional.embedding(ids, self.table, sparse=True)
        else:
            rows = functional.embedding_bag(ids, self.table, starts, mode="sum", sparse=True)
        loss = loss_of(self.workload, self.model, rows, *example)
        loss.backward()
        for optimizer in self.optimizers:
            optimizer.step()
            optimizer.zero_grad()
        return loss.detach()


class Compiled:
    def __init__(
        self, workload: Workload, device: str, tables: Callable[[Workload, Optimizer, str], Tables]
    ) -> None:
        self.workload = workload
        self.model = workload.model(workload.dim).to(device)
        self.optimizer = Optimizer(workload.optimizer, workload.rate, device)
        self.values = [self.optimizer.with_state(it.detach()) for it in self.model.parameters()]
        self.tables = tables(workload, self.optimizer, device)
        self.loss_of = torch.compile(loss_of, dynamic=False)
        self.update = torch.compile(self.update_weights, dynamic=False)

    def inputs_of(self, batch: Batch) -> list[Tensor]:
        return [*self.tables.inputs_of(batch), batch.numbers, batch.label]

    def update_weights(self, gradients: list[Tensor]) -> None:
        self.optimizer.step += 1
        for values, gradient in zip(self.values, gradients, strict=True):
            torch._foreach_copy_(values, self.optimizer.updated(values, gradient))

    def step(self, inputs: list[Tensor]) -> Tensor:
        losses = []

        def network(rows: Tensor) -> Tensor:
            loss = self.loss_of(self.workload, self.model, rows.requires_grad_(), *inputs[-2:])
            *gradients, of_rows = torch.autograd.grad(loss, [*self.model.parameters(), rows])
            self.update(gradients)
            losses.append(loss.detach())
            return of_rows

        self.tables.train(inputs[:-2], network)
        return losses[0]


class Replayed:
    """Another trainer's step as one CUDA graph. A batch is one buffer, which one copy loads."""

    ALIGNMENT = 256

    def __init__(self, trainer: Trainer, example: Batch) -> None:
        self.trainer = trainer
        (self.buffer,) = self.inputs_of(example)
        views, start = [], 0
        for part in trainer.inputs_of(example):
            views.append(self.buffer[start : start + part.nbytes].view(part.dtype).view(part.shape))
            start += part.nbytes + -part.nbytes % self.ALIGNMENT
        # Compiling and tuning cannot be captured, so they come first, on the same stream.
        stream = torch.cuda.Stream()
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            trainer.step(views)
            trainer.step(views)
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph, stream=stream):
            self.loss = trainer.step(views)

    def inputs_of(self, batch: Batch) -> list[Tensor]:
        parts = [it.flatten().view(torch.uint8) for it in self.trainer.inputs_of(batch)]
        return [torch.cat([functional.pad(it, (0, -len(it) % self.ALIGNMENT)) for it in parts])]

    def step(self, inputs: list[Tensor]) -> Tensor:
        self.buffer.copy_(inputs[0])
        self.graph.replay()
        return self.loss
