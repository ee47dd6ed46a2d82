"""Modules for the tests of whole jobs, and of obstacles."""

import torch
from torch import nn

from torch_modules import ITEMS, USERS
from torch_modules.case import Case, Parts


def case_ranker():
    def forward(module, batch):
        history, item = module.items(batch["history"]), module.items(batch["item"])
        logits = (history @ item[..., None]).masked_fill(batch["history"][..., None] == 0, -1e9)
        interest = (logits.softmax(1) * history).sum(1)
        pieces = [
            module.users(batch["user"]),
            item,
            interest,
            module.bag(batch["long"]),
            batch["x"],
        ]
        return module.tower(torch.cat(pieces, 1)).squeeze(1)

    tower = nn.Sequential(nn.Linear(21, 8), nn.BatchNorm1d(8), nn.Tanh(), nn.Linear(8, 1))
    users, items = nn.Embedding(USERS, 4), nn.Embedding(ITEMS, 4, padding_idx=0)
    bag = nn.EmbeddingBag(ITEMS, 4, padding_idx=0)
    return Case(Parts(forward, users=users, items=items, bag=bag, tower=tower))


def case_transformer():
    def forward(module, batch):
        tokens = module.items(batch["history"]) + module.positions(torch.arange(6))
        padding = batch["history"] == 0
        encoded = module.encoder(tokens, src_key_padding_mask=padding) * ~padding[..., None]
        pieces = [encoded.sum(1), module.items(batch["item"]), module.users(batch["user"])]
        return module.output(torch.cat(pieces, 1).tanh()).squeeze(1)

    parts = {
        "users": nn.Embedding(USERS, 4),
        "items": nn.Embedding(ITEMS, 4, padding_idx=0),
        "positions": nn.Embedding(6, 4),
        "encoder": nn.TransformerEncoderLayer(4, 2, 8, dropout=0, batch_first=True),
        "output": nn.Linear(12, 1),
    }
    return Case(Parts(forward, **parts))


def case_tied():
    def loss(module, batch):
        logits = module.items(batch["history"]).sum(1) @ module.items.weight.T
        return nn.functional.cross_entropy(logits, batch["item"])

    parts = {"users": nn.Embedding(USERS, 4), "items": nn.Embedding(ITEMS, 4)}
    return Case(Parts(lambda m, b: m.users(b["user"]).sum(1), **parts), loss, label=None)


def case_regression():
    module = Parts(lambda m, b: m.mix(b["x"])[:, 0], mix=nn.Linear(5, 1))
    return Case(module, lambda m, b: nn.functional.mse_loss(m(b), b["price"]), label="price")


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x.clone()

    @staticmethod
    def backward(context, gradient):
        return -gradient


def case_obstacles():
    def forward(module, batch):
        h = Reversed.apply(module.mix(batch["x"]))
        running = h.cumsum(0)
        spectrum = torch.lgamma(h.abs() + 1)
        unused = torch.digamma(h)  # noqa: F841
        chosen = h[batch["price"] > 0.5].sum()
        return (running + spectrum).sum(1) + chosen

    return Case(Parts(forward, mix=nn.Linear(5, 3)))
