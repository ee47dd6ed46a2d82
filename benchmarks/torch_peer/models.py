"""The dense part of each workload.

A model takes the pooled rows, [bags, width], then 13 numbers and a label for each example, and
gives the loss. The first number is the length of the example's sequence, if it has one.
"""

import itertools
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

NUMBERS = 13
SLOTS = 26
NEGATIVES = 512


def click_loss(logits: Tensor, label: Tensor) -> Tensor:
    logits = logits.float()
    return functional.binary_cross_entropy_with_logits(logits, label[:, None].expand_as(logits))


def is_before(limits: Tensor, length: int) -> Tensor:
    return torch.arange(length, device=limits.device)[None] < limits[:, None]


class Perceptron(nn.Module):  # type: ignore[misc]
    """ReLU layers, then a linear one of `out` units if given.

    Tensor cores want widths that are multiples of 8, so the input gets columns of zeros.
    """

    def __init__(self, width: int, *hidden: int, out: int = 0) -> None:
        super().__init__()
        self.zeros = -width % 8
        widths = [width + self.zeros, *hidden]
        self.hidden = nn.ModuleList(nn.Linear(*pair) for pair in itertools.pairwise(widths))
        self.out = nn.Linear(widths[-1], out) if out else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        if self.zeros:
            x = functional.pad(x, (0, self.zeros))
        for layer in self.hidden:
            x = layer(x).relu()
        return self.out(x)


class DeepFm(nn.Module):  # type: ignore[misc]
    """A row is `dim` factors and then a weight. Each number scales a row of its own."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.of_numbers = nn.Parameter(0.01 * torch.randn(NUMBERS, dim + 1))
        self.deep = Perceptron((SLOTS + NUMBERS) * dim, 400, 400, 400, out=1)

    def forward(self, rows: Tensor, numbers: Tensor, label: Tensor) -> Tensor:
        fields = torch.cat(
            [rows.unflatten(0, (-1, SLOTS)), numbers[..., None] * self.of_numbers], 1
        )
        factors = fields[..., :-1]
        total = fields.sum(1)
        pairs = (total[:, :-1] ** 2 - (factors**2).sum(1)).sum(1, keepdim=True) / 2
        return click_loss(total[:, -1:] + pairs + self.deep(factors.flatten(1)), label)


class Dlrm(nn.Module):  # type: ignore[misc]
    # The 27 vectors, and zeros.
    SIDE = 32

    def __init__(self, dim: int) -> None:
        super().__init__()
        below = torch.ones(SLOTS + 1, self.SIDE).tril(-1).flatten().nonzero()[:, 0]
        self.register_buffer("below", below)
        self.bottom = Perceptron(NUMBERS, 512, 256, dim)
        self.top = Perceptron(dim + len(below), 1024, 1024, 512, 256, out=1)

    def forward(self, rows: Tensor, numbers: Tensor, label: Tensor) -> Tensor:
        bottom = self.bottom(numbers)
        zeros = bottom.new_zeros(len(bottom), self.SIDE - SLOTS - 1, bottom.shape[1])
        vectors = torch.cat([bottom[:, None], rows.unflatten(0, (-1, SLOTS)), zeros], 1)
        products = (vectors @ vectors.mT).flatten(1).index_select(1, self.below)
        return click_loss(self.top(torch.cat([bottom, products], 1)), label)


class SlotDnn(nn.Module):  # type: ignore[misc]
    def __init__(self, dim: int) -> None:
        super().__init__()
        self.layers = Perceptron(100 * dim, 512, 256, 128, out=1)

    def forward(self, rows: Tensor, numbers: Tensor, label: Tensor) -> Tensor:
        return click_loss(self.layers(rows.reshape(len(label), -1)), label)


class DcnV2(nn.Module):  # type: ignore[misc]
    def __init__(self, dim: int) -> None:
        super().__init__()
        width = 128 + SLOTS * dim
        self.bottom = Perceptron(NUMBERS, 512, 256, 128)
        self.down = nn.ModuleList(nn.Linear(width, 512, bias=False) for _ in range(3))
        self.up = nn.ModuleList(nn.Linear(512, width) for _ in range(3))
        self.top = Perceptron(width, 1024, 1024, 512, 256, out=1)

    def forward(self, rows: Tensor, numbers: Tensor, label: Tensor) -> Tensor:
        first = torch.cat([self.bottom(numbers), rows.reshape(len(label), -1)], 1)
        crossed = first
        for down, up in zip(self.down, self.up, strict=True):
            crossed = torch.addcmul(crossed, first, up(down(crossed)))
        return click_loss(self.top(crossed), label)


class Mmoe(nn.Module):  # type: ignore[misc]
    """The experts' first layers are one product, and so are the gates."""

    EXPERTS = 8
    TASKS = 3

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.first = Perceptron(SLOTS * dim + NUMBERS, self.EXPERTS * 256)
        self.gates = Perceptron(SLOTS * dim + NUMBERS, out=self.TASKS * self.EXPERTS)
        self.second = nn.Parameter(torch.empty(self.EXPERTS, 256, 128).uniform_(-1 / 16, 1 / 16))
        self.second_bias = nn.Parameter(torch.zeros(self.EXPERTS, 1, 128))
        self.towers = nn.ModuleList(Perceptron(128, 64, out=1) for _ in range(self.TASKS))

    def forward(self, rows: Tensor, numbers: Tensor, label: Tensor) -> Tensor:
        x = torch.cat([rows.reshape(len(label), -1), numbers.to(rows.dtype)], 1)
        hidden = self.first(x).unflatten(1, (self.EXPERTS, -1)).transpose(0, 1)
        experts = (hidden @ self.second + self.second_bias).relu()
        shares = self.gates(x).unflatten(1, (self.TASKS, -1)).softmax(2).permute(1, 2, 0)
        logits = [
            tower((share[..., None] * experts).sum(0))
            for tower, share in zip(self.towers, shares, strict=True)
        ]
        return click_loss(torch.cat(logits, 1), label)


class Din(nn.Module):  # type: ignore[misc]
    """An example's bags are an item and a category for each event, and then the candidate's."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.width = 2 * dim
        self.score = Perceptron(4 * self.width, 80, 40, out=1)
        self.top = Perceptron(3 * self.width, 200, 80, out=1)

    def forward(self, rows: Tensor, numbers: Tensor, label: Tensor) -> Tensor:
        events = rows.reshape(len(label), -1, self.width)
        keys, candidate = events[:, :-1], events[:, -1]
        queries = candidate[:, None].expand(keys.shape)
        scores = self.score(torch.cat([keys, queries, keys - queries, keys * queries], 2))
        is_event = is_before(numbers[:, 0], keys.shape[1])[..., None]
        weights = torch.where(is_event, scores, -torch.inf).softmax(1)
        interest = (weights * keys).sum(1).to(rows.dtype)
        logits = self.top(torch.cat([interest, candidate, interest * candidate], 1))
        return click_loss(logits, label)


def split_heads(x: Tensor, heads: int) -> list[Tensor]:
    return [part.unflatten(2, (heads, -1)).transpose(1, 2) for part in x.chunk(3, 2)]


def join_heads(x: Tensor) -> Tensor:
    return x.transpose(1, 2).flatten(2)


class TransformerBlock(nn.Module):  # type: ignore[misc]
    def __init__(self, dim: int) -> None:
        super().__init__()
        self.project = nn.Sequential(nn.LayerNorm(dim), nn.Linear(dim, 3 * dim))
        self.mix = nn.Linear(dim, dim)
        self.feed = nn.Sequential(nn.LayerNorm(dim), Perceptron(dim, 4 * dim, out=dim))

    def forward(self, x: Tensor) -> Tensor:
        heads = split_heads(self.project(x), 2)
        attended = functional.scaled_dot_product_attention(*heads, is_causal=True)
        x = x + self.mix(join_heads(attended))
        return x + self.feed(x)


class HstuBlock(nn.Module):  # type: ignore[misc]
    """PyTorch has no fused attention without a softmax, so the weights are stored."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(dim, elementwise_affine=False)
        self.project = nn.Linear(dim, 4 * dim)
        self.mix = nn.Linear(dim, dim)

    def forward(self, x: Tensor) -> Tensor:
        _, length, dim = x.shape
        projected = functional.silu(self.project(self.norm(x)))
        queries, keys, values = split_heads(projected[..., dim:], 4)
        weights = functional.silu(queries @ keys.mT).tril() * (1 / length)
        return x + self.mix(projected[..., :dim] * self.norm(join_heads(weights @ values)))


class NextItem(nn.Module):  # type: ignore[misc]
    """An example has `length` + 1 bags. The batch's last bags are the negatives that all share."""

    def __init__(self, block: Callable[[int], nn.Module], length: int, dim: int) -> None:
        super().__init__()
        self.positions = nn.Parameter(0.01 * torch.randn(length, dim))
        self.encode = nn.Sequential(*[block(dim) for _ in range(4)], nn.LayerNorm(dim))

    def forward(self, rows: Tensor, numbers: Tensor, label: Tensor) -> Tensor:
        items = rows[:-NEGATIVES].unflatten(0, (len(label), -1))
        states = self.encode(items[:, :-1] + self.positions)
        right = (states * items[:, 1:]).sum(2).float()
        wrong = functional.linear(states, rows[-NEGATIVES:]).float().logsumexp(2)
        has_next = is_before(numbers[:, 0] - 1, states.shape[1])
        return (functional.softplus(wrong - right) * has_next).sum() / has_next.sum()


class TwoTower(nn.Module):  # type: ignore[misc]
    TEMPERATURE = 0.05

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.towers = nn.ModuleList(
            Perceptron(SLOTS // 2 * dim, 1024, 512, out=128) for _ in range(2)
        )

    def forward(self, rows: Tensor, numbers: Tensor, label: Tensor) -> Tensor:
        halves = rows.reshape(len(label), 2, -1).unbind(1)
        users, items = (
            functional.normalize(tower(half))
            for tower, half in zip(self.towers, halves, strict=True)
        )
        logits = functional.linear(users / self.TEMPERATURE, items)
        return functional.cross_entropy(logits, torch.arange(len(label), device=label.device))
