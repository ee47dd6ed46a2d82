"""Imports a small PyTorch module into the folder that is given. It needs PyTorch."""

import sys
from typing import Any

import torch
from torch import nn
from torch.nn import functional

import lockstep


class Net(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.items = nn.Embedding(16, 4, padding_idx=0)
        self.top = nn.Sequential(nn.LayerNorm(8), nn.Linear(8, 3), nn.GELU(), nn.Linear(3, 1))

    def forward(self, batch: dict[str, Any]) -> Any:
        history, item = self.items(batch["history"]), self.items(batch["item"])
        pooled = ((history @ item[:, :, None]).softmax(1) * history).sum(1)
        return self.top(torch.cat([pooled, item], 1))[:, 0]


torch.manual_seed(1)
lockstep.from_torch(
    Net(),
    {"history": torch.ones(2, 5).long(), "item": torch.ones(2).long(), "clicked": torch.ones(2)},
    loss=lambda net, it: functional.binary_cross_entropy_with_logits(net(it), it["clicked"]),
    score=lambda net, it: net(it).sigmoid(),
    label="clicked",
    to=sys.argv[1],
)
