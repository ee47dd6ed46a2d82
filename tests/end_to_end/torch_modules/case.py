from collections.abc import Callable
from dataclasses import dataclass

from torch import nn
from torch.nn import functional as F


def logit_loss(module, batch):
    return F.binary_cross_entropy_with_logits(module(batch), batch["click"].float())


@dataclass
class Case:
    module: nn.Module
    loss: Callable = logit_loss
    score: Callable = lambda module, batch: module(batch)
    label: str | list[str] | None = "click"


class Parts(nn.Module):
    """A module of these parts, whose forward is `function(self, batch)`."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, batch):
        return self.function(self, batch)
