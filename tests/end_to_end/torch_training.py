"""Trains the cases of the tests of models with PyTorch's own losses, optimizers and schedulers.

Each line of standard input is a case, as JSON. The results go into its folder, and then a line is
printed. One process serves all the cases, since PyTorch is slow to load.
"""

import json
import sys
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from safetensors.torch import save_file
from torch.optim import lr_scheduler
from torch_models import Net
from torch_sequences import train_on_sequences


class Ftrl(torch.optim.Optimizer):
    """Algorithm 1 of McMahan et al., "Ad Click Prediction" (2013), which starts from zeros."""

    def __init__(self, parameters, **settings):
        super().__init__(parameters, settings)

    def step(self):
        rate, beta, l1, l2 = (self.defaults[name] for name in ("lr", "beta", "l1", "l2"))
        for weight in self.param_groups[0]["params"]:
            z, n = (self.state[weight].setdefault(name, torch.zeros_like(weight)) for name in "zn")
            z += weight.grad - ((n + weight.grad**2).sqrt() - n.sqrt()) / rate * weight
            n += weight.grad**2
            weight.copy_(-F.softshrink(z, l1) / ((beta + n.sqrt()) / rate + l2))


class RowwiseAdagrad(torch.optim.Optimizer):
    def __init__(self, parameters, **settings):
        super().__init__(parameters, settings)

    def step(self):
        for table in self.param_groups[0]["params"]:
            squares = self.state[table].setdefault("squares", torch.zeros(len(table), 1))
            squares += table.grad.square().mean(1, keepdim=True)
            table -= self.defaults["lr"] * table.grad / (squares.sqrt() + self.defaults["eps"])


def warm_up(optimizer):
    return lr_scheduler.LinearLR(optimizer, start_factor=1 / 10, total_iters=9)


def after_warm_up(make):
    return lambda optimizer: lr_scheduler.SequentialLR(
        optimizer, [warm_up(optimizer), make(optimizer)], [10]
    )


SCHEDULERS = {
    None: lambda optimizer: lr_scheduler.ConstantLR(optimizer, 1),
    "warmup": warm_up,
    "linear": after_warm_up(lambda optimizer: lr_scheduler.LinearLR(optimizer, 1, 0.2, 25)),
    "cosine": after_warm_up(
        lambda optimizer: lr_scheduler.CosineAnnealingLR(
            optimizer, 40, 0.1 * optimizer.defaults["lr"]
        )
    ),
    "exponential": lambda optimizer: lr_scheduler.ExponentialLR(optimizer, 0.5 ** (1 / 15)),
    "staircase": lambda optimizer: lr_scheduler.StepLR(optimizer, 7, 0.7),
    "milestones": lambda optimizer: lr_scheduler.MultiStepLR(optimizer, [12, 30], 0.3),
}


class Updater:
    """An optimizer, its schedule and its clipping, for some of a net's tensors."""

    def __init__(self, net, names, kind, settings, schedule=None, clip_norm=None, clip_value=None):
        self.net, self.clip_norm, self.clip_value = net, clip_norm, clip_value
        self.weights = {name: net.tensors[name] for name in names}
        make = getattr(torch.optim, kind, None) or {"Ftrl": Ftrl, "Rowwise": RowwiseAdagrad}[kind]
        self.optimizer = make(self.weights.values(), **settings)
        self.scheduler = SCHEDULERS[schedule](self.optimizer)

    def clip(self):
        if self.clip_norm:
            counted = [x for name, x in self.weights.items() if name not in self.net.used_rows]
            if len(counted) < len(self.weights):
                counted += self.net.pooled
            norm = torch.nn.utils.get_total_norm([x.grad for x in counted])
            torch.nn.utils.clip_grads_with_norm_(self.weights.values(), self.clip_norm, norm)
        if self.clip_value:
            torch.nn.utils.clip_grad_value_(self.weights.values(), self.clip_value)

    def rows_and_state(self, weight):
        slots = self.optimizer.state[weight].values()
        return [weight, *(slot for slot in slots if slot is not None and slot.dim() == 2)]

    @torch.no_grad()
    def step(self):
        """A table's rows that the batch lacks are put back as they were, with their state."""
        self.clip()
        tables = {name: x for name, x in self.weights.items() if name in self.net.used_rows}
        before = {name: [x.clone() for x in self.rows_and_state(tables[name])] for name in tables}
        self.optimizer.step()
        self.scheduler.step()
        for name, table in tables.items():
            unused = torch.ones(len(table), dtype=torch.bool)
            unused[self.net.used_rows[name]] = False
            for index, x in enumerate(self.rows_and_state(table)):
                x[unused] = before[name][index][unused] if index < len(before[name]) else 0
        self.optimizer.zero_grad()


def inputs_of(case, rows):
    bags = {}
    for slot in case["slots"]:
        lengths = [len(row[slot]) for row in rows]
        ids = torch.tensor([pair[0] for row in rows for pair in row[slot]], dtype=torch.long)
        weights = torch.tensor([pair[1] for row in rows for pair in row[slot]])
        offsets = torch.tensor(np.cumsum([0, *lengths[:-1]]))
        bags[slot] = ids, offsets, weights if (weights != 1).any() else None
    return torch.tensor([row["dense"] for row in rows]), bags


def label_of(case, row, name):
    if case["model"] == "esmm" and row[name] is None and row["click"] == 0:
        return 0.0
    return float("nan" if row[name] is None else row[name])


def loss_of(case, logits, rows):
    if logits.dim() == 3:
        return torch.stack([loss_of(case, member, rows) for member in logits]).mean()
    weights = torch.tensor([row["weight"] if case["weighs_rows"] else 1.0 for row in rows])
    total = 0
    for logit, (name, share) in zip(logits.T, case["labels"].items(), strict=True):
        labels = torch.tensor([label_of(case, row, name) for row in rows])
        known = ~labels.isnan()
        loss = F.mse_loss if name == "spend" else F.binary_cross_entropy_with_logits
        losses = loss(logit[known], labels[known], reduction="none")
        total += share * (weights[known] * losses).sum() / len(rows)
    return total


def save(net, path):
    save_file({name: tensor.detach().float() for name, tensor in net.tensors.items()}, path)


def train(case):
    folder, rows = Path(case["folder"]), case["rows"]
    torch.manual_seed(3)
    net = Net(case["model"], len(case["labels"]), case["table_rows"], case["dropout"])
    net(*inputs_of(case, rows))
    if case["from_zeros"]:
        for tensor in net.tensors.values():
            tensor.detach().zero_()
    save(net, folder / "first.safetensors")

    names = [name for name, tensor in net.tensors.items() if tensor.requires_grad]
    apart = list(net.used_rows) if case["table_optimizer"] else []
    updaters = [Updater(net, [name for name in names if name not in apart], **case["optimizer"])]
    if apart:
        updaters.append(Updater(net, apart, **case["table_optimizer"]))
    total = 0
    for step, start in enumerate(range(0, len(rows), case["batch_size"])):
        batch = rows[start : start + case["batch_size"]]
        loss = loss_of(case, net(*inputs_of(case, batch), step), batch)
        loss.backward()
        for updater in updaters:
            updater.step()
        total += loss.item() * len(batch)
    save(net, folder / "last.safetensors")

    logits = net(*inputs_of(case, rows)).detach()
    if logits.dim() == 3:
        logits = logits.mean(0)
    is_value = torch.tensor([name == "spend" for name in case["labels"]])
    scores = torch.where(is_value, logits, logits.sigmoid())
    np.savez(folder / "results.npz", scores=scores.numpy(), loss=total / len(rows))


if __name__ == "__main__":
    torch.set_default_dtype(torch.float64)
    torch.set_num_threads(1)
    for line in sys.stdin:
        case = json.loads(line)
        (train_on_sequences if "batches" in case else train)(case)
        print("done", flush=True)
