"""The models of docs/sequences.md in PyTorch, padded and in float64, for torch_training.py."""

import math
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from safetensors.torch import save_file
from sequence_jobs import ITEMS, catalogue
from torch_jobs import TABLE_ROWS, table_row
from torch_models import uniform


def drawn_items(step, count):
    """The negatives that a job whose seed is 0 draws, by SplitMix64."""
    state = 0

    def draw():
        nonlocal state
        bits = state = (state + 0x9E3779B97F4A7C15) % 2**64
        for shift, prime in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
            bits = (bits ^ bits >> shift) * prime % 2**64
        return bits ^ bits >> 31

    for key in (int.from_bytes(b"negative", "big"), 0, step):
        state = draw() ^ key
    return [draw() * ITEMS >> 64 for _ in range(count)]


def buckets(values, each_doubling):
    """For each pair of a row's values: how many of the buckets' starts their gap reaches."""
    starts = {
        math.ceil(2**power * (1 + part / each_doubling))
        for power in range(32)
        for part in range(each_doubling)
    }
    gaps = (values[..., :, None] - values[..., None, :]).abs()
    return torch.bucketize(gaps, torch.tensor(sorted(starts)), right=True)


def ids_of(values):
    return torch.tensor([table_row(str(value)) for value in values], dtype=torch.long)


class SequenceNet:
    """Makes each tensor when it is first used, under the name that Lockstep saves it by."""

    def __init__(self, model, length):
        self.model, self.length, self.tensors = model, length, {}
        self.counts = torch.zeros(TABLE_ROWS)

    def __call__(self, rows, step=None):
        """The loss in a step of training, and otherwise the scores."""
        self.rows, self.step, self.dropouts = rows, step, 0
        self.held = int(self.model in ("sasrec", "hstu"))
        lengths = self.column("items", lambda items: max(len(items) - self.held, 0))
        self.live = torch.arange(self.length) < lengths[:, None]
        result = getattr(self, self.model)()
        if self.held or self.model == "two_tower":
            return result
        if step is None:
            return result.sigmoid()
        return F.binary_cross_entropy_with_logits(result[:, 0], self.column("click", float))

    def column(self, name, change=lambda value: value):
        return torch.tensor([change(row[name]) for row in self.rows])

    def padded(self, name, shift=0):
        result = torch.zeros(len(self.rows), self.length, dtype=torch.long)
        for place, row in enumerate(self.rows):
            newest = row[name][-(self.length + self.held) :]
            values = newest[shift : max(len(newest) - self.held, 0) + shift]
            result[place, : len(values)] = (
                torch.tensor(values) if name == "times" else ids_of(values)
            )
        return result

    def tensor(self, name, *shape, mean=0.0, deviation=0.3, trained=True):
        if name not in self.tensors:
            first = mean + deviation * torch.randn(shape, dtype=torch.float32)
            self.tensors[name] = first.double().requires_grad_(trained)
        return self.tensors[name]

    def table(self, name, width, prefix="embedding"):
        return self.tensor(f"{prefix}/{name}", TABLE_ROWS, width)

    def one(self, name, width, prefix="embedding"):
        return self.table(name, width, prefix)[ids_of(row[name] for row in self.rows)]

    def each(self, name, width, shift=0):
        return self.table(name[:-1], width)[self.padded(name, shift)]

    def linear(self, name, x, width):
        return x @ self.tensor(f"{name}/weight", x.shape[-1], width) + self.tensor(
            f"{name}/bias", width
        )

    def norm(self, name, x):
        width = x.shape[-1]
        return F.layer_norm(
            x,
            [width],
            self.tensor(f"{name}/scale", width, mean=1),
            self.tensor(f"{name}/bias", width),
        )

    def dropout(self, x, rate):
        if self.step is None or not rate:
            return x
        draws = uniform(self.dropouts, self.step, x.numel()).reshape(x.shape)
        self.dropouts += 1
        return x * torch.tensor(draws >= rate) / (1 - rate)

    def activated(self, name, kind, x):
        width = x.shape[-1]
        if kind == "prelu":
            return F.prelu(x.reshape(-1, width), self.tensor(f"{name}/slope", width)).view_as(x)
        if kind != "dice":
            return getattr(F, kind)(x)
        mean = self.tensor(f"{name}/dice/mean", width, deviation=0, trained=False)
        variance = self.tensor(f"{name}/dice/variance", width, mean=1, deviation=0, trained=False)
        live = self.live if x.dim() == 3 else torch.ones(len(x), dtype=torch.bool)
        trains = self.step is not None
        momentum = max(0.1, 1 / (self.step + 1)) if trains else 0
        share = torch.zeros_like(x)
        share[live] = F.batch_norm(x[live], mean, variance, None, None, trains, momentum).sigmoid()
        return share * x + (1 - share) * self.tensor(f"{name}/slope", width) * x

    def mlp(self, name, x, widths, kind="relu"):
        for depth, width in enumerate(widths):
            x = self.activated(f"{name}{depth}", kind, self.linear(f"{name}{depth}", x, width))
        return x

    def total(self, x):
        return (x * self.live[:, :, None]).sum(1)

    def mean(self, x):
        return self.total(x) / self.live.sum(1, keepdim=True).clamp(min=1)

    def last(self, x):
        return self.total(x * (self.live.cumsum(1) == self.live.sum(1, keepdim=True))[:, :, None])

    def positions(self, name, x):
        return x + self.tensor(f"{name}/weight", *x.shape[1:])

    def target_attention(self, name, history, candidate, widths, kind="relu"):
        query = candidate[:, None].expand_as(history)
        x = self.mlp(
            name, torch.cat([history, query, history - query, history * query], 2), widths, kind
        )
        logits = x @ self.tensor(f"{name}output/weight", x.shape[2], 1)
        return self.total(logits.masked_fill(~self.live[:, :, None], -1e30).softmax(1) * history)

    def seen(self, causal):
        seen = self.live[:, None, None, :].expand(-1, 1, self.length, -1)
        return seen.tril() if causal else seen

    def transformer(self, name, x, heads, hidden, causal=True, rate=0):
        width = x.shape[2]
        all_three = self.linear(f"{name}/qkv", self.norm(f"{name}/norm0", x), 3 * width)
        q, k, v = all_three.unflatten(2, (3, heads, -1)).permute(2, 0, 3, 1, 4)
        mask = torch.where(self.seen(causal), 0, -1e30)
        attended = F.scaled_dot_product_attention(q, k, v, mask).transpose(1, 2).flatten(2)
        x = x + self.dropout(self.linear(f"{name}/output", attended, width), rate)
        inner = self.linear(f"{name}/feed0", self.norm(f"{name}/norm1", x), hidden).relu()
        return x + self.dropout(self.linear(f"{name}/feed1", inner, width), rate)

    def hstu_block(self, name, x, heads, rate=0):
        width = x.shape[2]
        u, rest = F.silu(self.linear(f"{name}/uqkv", F.layer_norm(x, [width]), 4 * width)).split(
            [width, 3 * width], 2
        )
        q, k, v = rest.unflatten(2, (3, heads, -1)).permute(2, 0, 3, 1, 4)
        by_position = buckets(torch.arange(self.length), 4)
        count = int(by_position.max()) + 1
        # Where all of a token's weights are near 0, the norm of their sum flips, and two runs in
        # float64 that start 1e-7 apart end 0.1 apart.
        bias = self.tensor(f"{name}/bias", count + 64, mean=2)
        scores = (
            q @ k.transpose(2, 3)
            + bias[by_position]
            + bias[count + buckets(self.padded("times"), 2)][:, None]
        )
        attended = (F.silu(scores) * self.seen(True) / self.length) @ v
        gated = F.layer_norm(attended.transpose(1, 2).flatten(2), [width]) * u
        return x + self.linear(f"{name}/output", self.dropout(gated, rate), width)

    def slots(self):
        return [self.one(name, 4) for name in ("user", "item", "kind")]

    def din(self):
        slots = self.slots()
        history = torch.cat([self.each("items", 4), self.each("kinds", 4)], 2)
        candidate = torch.cat(slots[1:], 1)
        interest = self.target_attention("attention", history, candidate, [10, 5], "dice")
        x = torch.cat([interest, interest * candidate, *slots, self.column("x")[:, None]], 1)
        return self.linear("output", self.mlp("hidden", x, [12, 6], "dice"), 1)

    def encoders(self):
        slots = self.slots()
        first = self.target_attention("encoder0/attention", self.each("items", 4), slots[1], [5])
        kinds = self.positions("encoder1/positions", self.each("kinds", 4))
        second = self.last(self.transformer("encoder1/block0", kinds, 2, 6))
        x = torch.cat([*slots, first, second, self.column("x")[:, None]], 1)
        return self.linear("output", self.mlp("hidden", x, [12]), 1)

    def sequence_layers(self):
        candidate = torch.cat([self.one("item", 5), self.one("kind", 5)], 1)
        history = torch.cat([self.each("items", 5), self.each("kinds", 5)], 2)
        x = self.dropout(
            self.positions("placed", history * self.one("user", 10, "user")[:, None]), 0.25
        )
        both_ways = self.transformer("both_ways/0", x, 2, 7, causal=False)
        gated = F.gelu(self.hstu_block("gated/0", both_ways, 1))
        unit = F.normalize(gated, dim=2)
        largest = history.masked_fill(~self.live[:, :, None], -1e30).amax(1) * self.live[:, :1]
        interest = self.target_attention("interest/", unit, candidate, [6, 3], "prelu")
        x = torch.cat(
            [interest, self.mean(both_ways), self.total(unit), largest, self.last(gated)], 1
        )
        return self.linear("output", self.mlp("deep/", x, [9], "gelu"), 1)

    def next_item(self, x, scaled, temperature, negatives, weights):
        users = scaled(self.norm("norm", x)) / temperature
        positive = (users * scaled(self.each("items", 16, shift=1))).sum(2, keepdim=True)
        if self.step is None:
            return self.last(positive)
        ids = ids_of(drawn_items(self.step, negatives) if negatives else range(ITEMS))
        logits = users @ scaled(self.table("item", 16)[ids]).T + math.log(ITEMS / len(ids))
        logits = logits.masked_fill(self.padded("items", 1)[:, :, None] == ids, -math.inf)
        losses = -torch.cat([positive, logits], 2).log_softmax(2)[:, :, 0]
        return (losses * weights)[self.live].mean()

    def sasrec(self):
        x = self.dropout(
            self.positions("positions", self.each("items", 16) + self.each("kinds", 16)), 0.2
        )
        for block in ("block0", "block1"):
            x = self.transformer(block, x, 2, 12, rate=0.2)
        return self.next_item(
            x, lambda y: F.normalize(y, dim=-1), 0.5, 9, self.column("weight")[:, None]
        )

    def hstu(self):
        x = self.dropout(self.positions("positions", self.each("items", 16)), 0.2)
        for block in ("block0", "block1"):
            x = self.hstu_block(block, x, 2, 0.2)
        return self.next_item(x, lambda y: y, 2, 0, 1)

    def towers(self):
        def tower(side, *inputs):
            hidden = self.mlp(f"{side}/hidden", torch.cat(inputs, 1), [12])
            return F.normalize(self.linear(f"{side}/output", hidden, 6))

        own = self.one("user", 4, "user/embedding"), self.mean(self.each("items", 4))
        users = tower("user", *own, self.column("x")[:, None]) / 0.5
        return users, tower("item", self.one("item", 4), self.one("kind", 4))

    def labelled_towers(self):
        users, items = self.towers()
        return (users * items).sum(1, keepdim=True) + self.tensor("bias", 1)

    def two_tower(self):
        users, items = self.towers()
        if self.step is None:
            return (users * items).sum(1, keepdim=True)
        ids, lanes = ids_of(row["item"] for row in self.rows), self.column("lane")
        logits = users @ items.T - (self.counts[ids] + 1).log()
        self.counts += torch.bincount(ids, minlength=TABLE_ROWS)
        left_out = (ids[:, None] == ids) | (lanes[:, None] != lanes)
        return F.cross_entropy(
            logits.masked_fill(left_out.fill_diagonal_(False), -math.inf), torch.arange(len(ids))
        )

    def scores_of_all_items(self, rows):
        """[rows, items]: each row's score for each item in place of its own."""

        def with_item(row, item):
            if not self.held:
                return row | item
            lists = {"items": item["item"], "kinds": item["kind"], "times": 0}
            return row | {name: [*row[name][:-1], last] for name, last in lists.items()}

        return self([with_item(row, item) for row in rows for item in catalogue()]).view(
            len(rows), -1
        )


def train_on_sequences(case):
    folder, batches = Path(case["folder"]), case["batches"]

    def save(name):
        tensors = {name: tensor.detach().float() for name, tensor in net.tensors.items()}
        save_file(tensors, folder / f"{name}.safetensors")

    torch.manual_seed(3)
    net = SequenceNet(case["model"], case["length"])
    net(batches[0])
    save("first")
    trained = [tensor for tensor in net.tensors.values() if tensor.requires_grad]
    optimizer = torch.optim.Adagrad(trained, 0.05, initial_accumulator_value=0.01)
    total = 0
    for step, batch in enumerate(batches):
        loss = net(batch, step)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        total += loss.item() * len(batch)
    save("last")
    with torch.no_grad():
        results = {"loss": total / sum(map(len, batches)), "scores": net(case["held_out"])}
        if case["ranks_items"]:
            results["all_scores"] = net.scores_of_all_items(case["held_out"])
    np.savez(folder / "results.npz", **results)
