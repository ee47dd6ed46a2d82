"""PyTorch's ops and layers, a family in each case."""

import math

import torch
from torch import nn
from torch.nn import functional as F

from torch_modules import ITEMS, KINDS, USERS
from torch_modules.case import Case, Parts


def of_results(function, **parts):
    """`function(module, h, batch)` gives a list of tensors, from h of [rows, 6, 4].

    The scores are all their values, and each has its own weight in the loss.
    """

    def forward(module, batch):
        h = module.items(batch["next"]) + module.mix(batch["x"]).view(-1, 6, 4)
        results = function(module, h, batch)
        return torch.cat([it.reshape(len(h), -1).float() for it in results], 1)

    def loss(module, batch):
        values = module(batch).tanh()
        logits = values @ torch.arange(values.shape[1]).cos() / math.sqrt(values.shape[1])
        return F.binary_cross_entropy_with_logits(logits, batch["click"].float())

    module = Parts(forward, items=nn.Embedding(ITEMS, 4), mix=nn.Linear(5, 24), **parts)
    return Case(module, loss, label=None)


def case_activations():
    plain = [F.relu, F.relu6, F.gelu, F.silu, F.mish, F.elu, F.selu, F.celu, F.softplus]
    plain += [F.leaky_relu, F.hardtanh, F.hardsigmoid, F.hardswish, F.logsigmoid, F.softsign]
    plain += [F.tanhshrink, F.softshrink, F.glu, torch.tanh, torch.sigmoid]
    return of_results(
        lambda m, h, b: [
            *(it(h) for it in plain),
            *(F.gelu(h, approximate="tanh"), F.softplus(h, 2, 3), m.prelu(h)),
            *(h.softmax(1), h.log_softmax(2), F.softmin(h, 1), F.normalize(h, dim=1)),
        ],
        prelu=nn.PReLU(6),
    )


def case_arithmetic():
    def results(module, h, batch):
        g, p = h.flip(1), h.abs() + 0.5
        return [
            *(h + g, h.sub(g, alpha=2), h * g, h / p, 2 - h, 1 / p, -h, h**2, p**1.5, 2**h),
            *(p ** g.tanh(), p.sqrt(), p.rsqrt(), p.log(), p.log2(), p.log10(), p.log1p()),
            *((h / 2).exp(), (h / 2).expm1(), h.sin(), h.cos(), h.erf(), (h / 2).sinh()),
            *(h.clamp(-1, 0.5), h.clamp_min(0.1), torch.maximum(h, g), torch.minimum(h, g)),
            *(h.sign(), h.floor(), h.ceil(), h.round(), h.trunc(), h % 0.7, h.fmod(0.7)),
            *(torch.lerp(h, g, 0.3), torch.addcmul(h, g, p), h.sigmoid().logit(1e-3)),
            *(torch.where(h > g, h, g * 2), h.masked_fill((h < 0) | (g >= 1), 3), h.nan_to_num()),
            *((h > 0) & ~(g <= 0), (h > 0) ^ (g > 0), torch.logaddexp(h, g)),
        ]

    return of_results(results)


def case_zeros_and_infinities():
    def results(module, h, batch):
        gaps = h.abs() * (batch["history"] != 0)[..., None]
        return [
            *(gaps.std(2), torch.std(gaps, 2, False), gaps**0, (gaps + 1) ** gaps.tanh()),
            gaps ** (1.5 + module.mix.bias[0].abs()),
            (h[:, 0] + module.mask[batch["kind"]]).softmax(1),
        ]

    case = of_results(results)
    case.module.register_buffer("mask", torch.full((KINDS, 4), -math.inf).triu(1))
    return case


def case_integers():
    def results(module, h, batch):
        times, history = batch["times"], batch["history"]
        gaps = times[:, 1:] - times[:, :-1]
        hours = times // 100 % 24
        buckets = torch.bucketize(gaps, torch.tensor([100, 300, 600]))
        ages = (times[:, -1:] - times + 1).float().log2().floor().long()
        return [
            *(h, gaps / 500, hours / 24, times % 7, (gaps - 400).div(90, rounding_mode="trunc")),
            *(module.small(hours), module.small(buckets), module.small(ages)),
            *((history != 0).sum(1), (history > 0).cumsum(1), history.max(1).values / 30),
            *(F.one_hot(batch["kind"], KINDS), history == batch["item"][:, None]),
            *((history == 0).any(1), (history > 0).all(1), history.clamp(3, 9) / 9),
        ]

    return of_results(results, small=nn.Embedding(24, 2))


def case_layout():
    def results(module, h, batch):
        rows, edited = len(h), h.clone()
        edited[:, 1] = h[:, 0] * 2
        edited[:, 2:5, ::2] += 1
        first = h.transpose(0, 1)
        return [
            *(h.permute(0, 2, 1), h[:, 1:5:2], h[..., -1], h.flip(1, 2), h.roll(2, 1), edited),
            *(*h.split([1, 5], 1), *h.chunk(2, 2), h.unbind(1)[3], torch.stack([h, h * h], 2)),
            *(h.repeat(1, 2, 1), h.repeat_interleave(2, 2), h[:, :1].expand(-1, 3, -1)),
            *(F.pad(h, (1, 2, 0, 1), value=0.5), F.pad(h, (-1, 1)), h.tril(), h.triu(1)),
            *(h.view(rows * 6, 4).softmax(1), h.view(-1, 2).sum(1), h.unfold(1, 3, 2)),
            *((first[2:] * first[:-2]).transpose(0, 1), first.reshape(6, -1).sum(0)),
            *(torch.cat([h, h * 2]).tanh().view(2, rows, 24).sum(0), h[:, :4].diagonal(0, 1, 2)),
            *(h.new_ones(rows, 2), torch.zeros_like(h) + torch.arange(4), h - h.detach() * 0.5),
            *(F.pad(h, (0, 6)) + F.pad(h * h, (5, 1)), F.pad(h, (0, 3)) + F.pad(h * h, (3, 0))),
            torch.cat([module.token.expand(rows, -1, -1), h], 1),
        ]

    return of_results(results, token=nn.Parameter(torch.randn(1, 1, 4)))


def case_reductions():
    return of_results(
        lambda m, h, b: [
            *(h.sum(1), h.mean((1, 2)), h.var(1), h.std(2, correction=0), h.tanh().prod(1)),
            *(h.amax(1), h.amin(2), h.max(2).values, h.min(1).indices, h.argmax(1), h.cumsum(1)),
            *(h.tanh().cumprod(2), h.logsumexp(1), h.norm(dim=2), h.norm(1, 1), h.norm(3, 2)),
            *(*h.topk(2, 1), *h.flatten(1).sort(), h.argsort(2, True), h - h.mean(0), h / h.std()),
            *(F.cosine_similarity(h, h.flip(1), 2), F.pairwise_distance(h[:, 0], h[:, 1])),
        ]
    )


def case_indexing():
    def results(module, h, batch):
        rows, last = torch.arange(len(h)), (batch["history"] > 0).sum(1) - 1
        places = batch["wrong"] % 6
        pairs, masked = torch.triu_indices(6, 6, 1), h.clone()
        masked[batch["history"] == 0] = 0.25
        return [
            *(h[rows, last], h[rows[:, None], places], h[:, [4, 0, 0]], masked),
            *(h.gather(1, places[..., None].expand(-1, -1, 4)), (h @ h.mT)[:, pairs[0], pairs[1]]),
            *(h.index_select(2, torch.tensor([3, 1])), module.rows[batch["kind"]]),
            *(torch.zeros_like(h[..., 0]).scatter_add(1, places, h[..., 1]), module.rows[last]),
            h[..., 0].scatter(1, last[:, None], 2.0),
        ]

    return of_results(results, rows=nn.Parameter(torch.randn(KINDS, 3)))


def case_products():
    return of_results(
        lambda m, h, b: [
            *(
                h @ h.mT / 4,
                h.mT @ h / 4,
                h @ m.w[0],
                m.w[0] @ h.mT,
                h @ m.w[0, 0],
                h[:, None] @ m.w,
            ),
            *(torch.einsum("bsd,hde->bhse", h, m.w), torch.einsum("bsd,btd->bst", h, h) / 4),
            *(torch.einsum("bsd,sde->bse", h[:, :3], m.w), torch.einsum("bsd,bsd->b", h, h) / 24),
            *(torch.baddbmm(h, h, h[:, :4], alpha=0.25), m.bilinear(h[:, 0], h[:, 1])),
            *(h[:, 0] @ (m.w[0] @ m.w[1]), h.view(-1, 2, 3, 4) @ h.view(-1, 2, 4, 3) / 4),
        ],
        w=nn.Parameter(torch.randn(3, 4, 4) / 2),
        bilinear=nn.Bilinear(4, 4, 3),
    )


def case_norms():
    return of_results(
        lambda m, h, b: [
            *(it(h) for it in m.norms),
            m.flat(h.view(-1, 4)),
            F.dropout(h, 0.3, m.training),
        ],
        norms=nn.ModuleList(
            [
                nn.LayerNorm(4),
                nn.LayerNorm([6, 4]),
                nn.RMSNorm(4, 1e-6),
                nn.GroupNorm(2, 6),
                nn.BatchNorm1d(6, momentum=0.3),
                nn.InstanceNorm1d(6),
            ]
        ),
        flat=nn.BatchNorm1d(4, affine=False),
    )


def case_convolutions():
    def results(module, h, batch):
        image = h.view(-1, 2, 3, 4)
        return [
            *(it(h) for it in module.lines),
            *(it(image) for it in module.planes),
            *(F.max_pool1d(h, 2), F.avg_pool1d(h, 3, 2, 1), F.adaptive_avg_pool1d(h, 3)),
            *(F.max_pool2d(image, 2, ceil_mode=True), F.adaptive_max_pool2d(image, (2, 1))),
            F.avg_pool2d(image, 2, 1, 1, count_include_pad=False),
        ]

    lines = [nn.Conv1d(6, 3, 1), nn.Conv1d(6, 4, 3, 2, 2, groups=2), nn.Conv1d(6, 2, 2, dilation=2)]
    lines.append(nn.Conv1d(6, 2, 3, padding=1, padding_mode="circular"))
    planes = [nn.Conv2d(2, 3, (2, 3), padding=1), nn.Conv2d(2, 2, 3, padding="same", bias=False)]
    return of_results(results, lines=nn.ModuleList(lines), planes=nn.ModuleList(planes))


def case_recurrent():
    def results(module, h, batch):
        states, (last, cells) = module.lstm(h[:, :3].transpose(0, 1))
        return [
            module.gru(h[:, :4])[0],
            *(it.reshape(-1, len(h), it.shape[-1]).transpose(0, 1) for it in (states, last, cells)),
            module.cell(h[:, 0], h[:, 1]),
        ]

    gru, lstm = nn.GRU(4, 3, 2, batch_first=True), nn.LSTM(4, 3, bidirectional=True)
    return of_results(results, gru=gru, lstm=lstm, cell=nn.GRUCell(4, 4))


def case_attention():
    def results(module, h, batch):
        absent, heads = batch["history"] == 0, h.view(-1, 6, 2, 2).transpose(1, 2)
        return [
            *module.heads(h[:, :2], h, h, key_padding_mask=absent),
            module.block(h, src_key_padding_mask=absent),
            F.scaled_dot_product_attention(heads, heads, heads, is_causal=True),
            F.scaled_dot_product_attention(heads, heads, heads, absent[:, None, None]),
        ]

    block = nn.TransformerEncoderLayer(4, 2, 8, 0, "gelu", batch_first=True, norm_first=True)
    return of_results(results, heads=nn.MultiheadAttention(4, 2, batch_first=True), block=block)


def case_long_attention():
    """Long enough for the fused primitive."""

    def results(module, h, batch):
        tokens = module.tokens(batch["long"]) + module.places.weight
        q, k, v = module.project(tokens).view(-1, 16, 3, 2, 4).permute(2, 0, 3, 1, 4)
        later = torch.ones(16, 16, dtype=torch.bool).triu(1)
        return [
            F.scaled_dot_product_attention(q, k, v, is_causal=True),
            F.scaled_dot_product_attention(q, k, v, scale=0.3),
            (q @ k.mT / 2).masked_fill(later, -math.inf).softmax(-1) @ v,
            (F.silu(q @ k.mT) / 16).masked_fill(later, 0) @ v,
        ]

    tokens, places = nn.Embedding(ITEMS, 8, padding_idx=0), nn.Embedding(16, 8)
    return of_results(results, tokens=tokens, places=places, project=nn.Linear(8, 24))


def case_embeddings():
    def results(module, h, batch):
        history, weights = batch["history"], h[..., 0]
        fields = torch.stack([batch["user"], batch["kind"]], 1) + module.offsets
        matrix = torch.cat([batch["x"] * 2, batch["kind"][:, None].float()], 1)
        shifted = F.pad(history[:, :-1], (1, 0))
        return [
            *(bag(history) for bag in module.bags),
            module.weighted(batch["wrong"], per_sample_weights=weights),
            *(module.joint(fields), module.padded(history), module.padded(shifted)),
            *(module.hashed(batch["times"] % 11), module.fixed(batch["kind"])),
            *(module.fixed(matrix[:, 5].long()), module.hashed(matrix[:, 0].abs().long())),
            module.fixed(batch["price"].long()),
            *(module.tied(batch["user"]), module.out(h[:, 0])),
        ]

    modes = ("sum", "mean", "max")
    case = of_results(
        results,
        bags=nn.ModuleList(nn.EmbeddingBag(ITEMS, 3, mode=it, padding_idx=0) for it in modes),
        weighted=nn.EmbeddingBag(ITEMS, 3, mode="sum"),
        joint=nn.Embedding(USERS + KINDS, 4, sparse=True),
        padded=nn.Embedding(ITEMS, 2, padding_idx=0),
        hashed=nn.Embedding(11, 2),
        fixed=nn.Embedding.from_pretrained(torch.randn(KINDS, 4)),
        tied=nn.Embedding(USERS, 4),
        out=nn.Linear(4, USERS),
    )
    case.module.register_buffer("offsets", torch.tensor([0, USERS]))
    case.module.out.weight = case.module.tied.weight
    return case


def case_state_and_gradients():
    def results(module, h, batch):
        if module.training:
            module.steps += 1
        own = h * 2
        own.detach_()
        with torch.no_grad():
            scale = h.std(1, keepdim=True)
        with torch.autocast("cpu", enabled=False):
            with torch.no_grad():
                first = h[:, :1]
            inner = h * h.detach() * first
        module.last = h
        return [
            *(h * (module.steps / 30).clamp(max=1), h * own, h / scale, inner, h * h.data),
            *(module.frozen(h), (h[:, :4] + module.mask).softmax(2)),
        ]

    case = of_results(results, frozen=nn.BatchNorm1d(6).eval())
    case.module.register_buffer("steps", torch.tensor(0))
    case.module.register_buffer("mask", nn.Transformer.generate_square_subsequent_mask(4))
    return case


def case_exact_arithmetic():
    def results(module, h, batch):
        # Whole numbers near a million, which float32 and float64 both hold.
        large, ids = (batch["times"] % 2**23).float(), batch["next"]
        guarded = torch.where(ids < 11, ids, 0)
        return [
            *(h, large % 3600 / 3600, large // 3600 % 2, large.sin(), large.cos()),
            *(ids.int() * 1_000_000_007 % 10, (ids * 40).to(torch.uint8) / 255),
            *(module.small(guarded), module.small(module.kind_of[batch["item"]])),
        ]

    case = of_results(results, small=nn.Embedding(11, 2))
    case.module.register_buffer("kind_of", torch.arange(ITEMS) % 11)
    return case


def case_classes():
    """The example has only the classes 0 and 1 of its label."""

    def loss(module, batch):
        return F.cross_entropy(module(batch), batch["grade"] + 1)

    return Case(Parts(lambda m, b: m.mix(b["x"]), mix=nn.Linear(5, 6)), loss, label="grade")


def case_losses():
    def loss(module, batch):
        out, click, spend = module(batch), batch["click"].float(), batch["spend"]
        x, y, signs, kind = out[:, 0], out[:, 1], 2 * click - 1, batch["kind"]
        a, b, c = out[:, :2], out[:, 2:4], out[:, 4:6]
        losses = [
            F.binary_cross_entropy(x.sigmoid(), click, batch["price"]),
            F.binary_cross_entropy_with_logits(y, click, pos_weight=torch.tensor(2.0)),
            *(it(x, spend) for it in (F.mse_loss, F.l1_loss, F.smooth_l1_loss, F.huber_loss)),
            F.cross_entropy(
                out, kind, torch.arange(7) / 4 + 1, ignore_index=2, label_smoothing=0.1
            ),
            F.nll_loss(out.log_softmax(1), kind, reduction="sum") / len(x),
            F.kl_div(out[:, :5].log_softmax(1), batch["x"].softmax(1), reduction="batchmean"),
            *(F.margin_ranking_loss(x, y, signs, 0.5), F.triplet_margin_loss(a, b, c)),
            *(F.cosine_embedding_loss(a, b, signs), F.poisson_nll_loss(y, click)),
            *(
                F.soft_margin_loss(x, signs),
                sum(it.square().sum() for it in module.parameters()) / 99,
            ),
        ]
        return sum(losses) / 4

    def forward(module, batch):
        return module.mix(batch["x"]) + module.users(batch["user"])

    return Case(Parts(forward, mix=nn.Linear(5, 7), users=nn.Embedding(USERS, 7)), loss, label=None)


def case_in_batch_negatives():
    def loss(module, batch):
        users, items = module(batch), F.normalize(module.items(batch["item"]))
        own = torch.arange(len(users))
        logits = users @ items.T / 0.5
        mixed = torch.cat([(users * module.items(batch["other"])).sum(1, keepdim=True), logits], 1)
        return (
            F.cross_entropy(logits - batch["price"].log(), own)
            + F.cross_entropy(logits.T, own)
            + (logits.logsumexp(1) - logits.diagonal()).mean()
            + F.cross_entropy(mixed, torch.zeros_like(own))
            + F.softplus((users * (items.roll(1, 0) - items)).sum(1)).mean()
        )

    users, items = nn.Embedding(USERS, 4), nn.Embedding(ITEMS, 4)
    return Case(Parts(lambda m, b: m.users(b["user"]), users=users, items=items), loss, label=None)
