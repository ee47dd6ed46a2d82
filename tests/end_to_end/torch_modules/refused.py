"""Modules whose traces would train differently than they do. Each docstring is of its message."""

import math
import random

import torch
from torch import nn

from torch_modules.case import Case, Parts, logit_loss


def of(function, **parts):
    def forward(module, batch):
        return function(module, module.mix(batch["x"]), batch).sum(1)

    return Case(Parts(forward, mix=nn.Linear(5, 3), **parts))


def case_max_norm():
    """max_norm"""
    return of(lambda m, h, b: m.users(b["user"]), users=nn.Embedding(20, 3, max_norm=0.1))


def case_clamped_weights():
    """changes a parameter"""
    return of(lambda m, h, b: h + m.mix.bias.data.clamp_(0, 0.01))


def case_write_through_detach():
    """through detach"""
    case = of(lambda m, h, b: h + (m.total.detach().add_(1) if m.training else m.total))
    case.module.register_buffer("total", torch.zeros(3))
    return case


def case_write_behind_a_gradient():
    """behind its gradient"""
    return of(lambda m, h, b: torch.no_grad()(h.clamp_)(-1, 1) + h)


def case_inference_mode():
    """inference mode"""
    return of(lambda m, h, b: h + torch.inference_mode()(torch.mul)(h, 2))


def case_hook():
    """hook"""
    return of(lambda m, h, b: (h.register_hook(torch.neg), h)[1])


def case_counter():
    """calls changes from call to call"""

    def warmed(module, h, batch):
        module.calls += 1
        return h * (module.calls > 1000)

    return of(warmed, calls=0)


def case_average():
    """outside its state_dict"""

    def centred(module, h, batch):
        module.mean = (module.mean + h.detach().mean(0)) / 2
        return h - module.mean

    return of(centred, mean=torch.zeros(3))


def case_python_random():
    """random numbers with Python"""
    return of(lambda m, h, b: h * (2 if random.random() < 0.01 else 1))


def case_closure():
    """first argument"""
    case = of(lambda m, h, b: h)
    case.loss = lambda _, batch: logit_loss(case.module, batch)
    return case


def case_ghost_batches():
    """other batch sizes"""
    return of(
        lambda m, h, b: torch.cat([it - it.mean(0) for it in h.chunk(math.ceil(len(h) / 400))])
    )


def case_first_rows():
    """place in the batch"""
    return of(lambda m, h, b: h * (torch.arange(len(h)) < 16)[:, None])


def case_half_the_rows():
    """changes with the batch size"""
    return of(lambda m, h, b: h / (len(h) // 2))


def case_last_rows():
    """mixes the rows"""
    case = of(lambda m, h, b: h)
    case.loss = lambda module, batch: module(batch)[-32:].pow(2).mean()
    return case


def case_bits_as_integers():
    """bits as another type"""
    return of(lambda m, h, b: h + b["x"].view(torch.int32)[:, :3])


def case_other_overload():
    """round is not supported with these arguments"""
    return of(lambda m, h, b: h + b["x"].round(decimals=1)[:, :3])
