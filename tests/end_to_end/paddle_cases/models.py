"""Thirteen recommendation models in the shapes that PaddleRec publishes, with narrow layers."""

import numpy as np
import paddle
import paddle.nn.functional as F

from .parts import BATCH, Net, auc, linear, log_loss, parameter, relu_layers, table, weights

IDS = 300
DIM = 4
FIELDS = 26


def criteo(data):
    label = data.label()
    slots = [data.ids(str(slot), IDS) for slot in range(1, FIELDS + 1)]
    return label, slots, data.floats("dense_input", 13)


def each_embedded(slots):
    shared = table(IDS, DIM)
    return [paddle.reshape(shared(slot), [-1, DIM]) for slot in slots]


def click_net(score, label, extra_loss=None, **options):
    loss = log_loss(score, label)
    if extra_loss is not None:
        loss = loss + extra_loss
    return Net(loss, [score], fetches=auc(score, label, slide_steps=0), **options)


def two_class_net(logits, label):
    scores = F.softmax(logits)
    fetches = auc(scores, label, num_thresholds=4096, slide_steps=20)
    return Net(paddle.mean(F.cross_entropy(logits, label)), [scores[:, 1:]], fetches=fetches)


def dnn(data):
    label, slots, dense = criteo(data)
    hidden = relu_layers(paddle.concat([*each_embedded(slots), dense], axis=1), [32, 16])
    return two_class_net(linear(hidden, 2), label)


def wide_deep(data):
    label, slots, dense = criteo(data)
    hidden = relu_layers(paddle.concat([*each_embedded(slots), dense], axis=1), [32, 16])
    return click_net(F.sigmoid(linear(dense, 1) + linear(hidden, 1)), label)


def deepfm(data):
    label, slots, dense = criteo(data)
    ids = paddle.concat(slots, axis=1)
    first_order = paddle.sum(table(IDS, 1, padding=0)(ids), 1) + paddle.sum(
        paddle.unsqueeze(dense * parameter([13], 0.1), 2), 1
    )
    dense_factors = paddle.unsqueeze(dense, 2) * parameter([1, 13, DIM], 0.1)
    factors = paddle.concat([table(IDS, DIM, padding=0)(ids), dense_factors], 1)
    pairs = paddle.square(paddle.sum(factors, 1)) - paddle.sum(paddle.square(factors), 1)
    second_order = 0.5 * paddle.sum(pairs, 1, keepdim=True)
    deep = linear(relu_layers(paddle.reshape(factors, [-1, 39 * DIM]), [32, 16]), 1)
    return click_net(F.sigmoid(first_order + second_order + deep), label)


def joined_features(slots, dense):
    rows = table(IDS, DIM, padding=0)(paddle.concat(slots, axis=1))
    return paddle.concat([paddle.reshape(rows, [-1, FIELDS * DIM]), dense], 1)


def dcn(data):
    label, slots, dense = criteo(data)
    first = crossed = joined_features(slots, dense)
    penalties = []
    for _ in range(2):
        weight = parameter([first.shape[1]], 0.1)
        along = paddle.sum(crossed * weight, 1, keepdim=True)
        crossed = first * along + parameter([first.shape[1]], 0.1) + crossed
        penalties.append(paddle.sum(paddle.square(weight)))
    logit = linear(paddle.concat([relu_layers(first, [32, 16]), crossed], -1), 1)
    return click_net(F.sigmoid(logit), label, 0.005 * paddle.add_n(penalties))


def low_rank_cross(first, current, experts=2, rank=6):
    """Both are [rows, width, 1]."""
    width = first.shape[1]
    bias = parameter([width, 1], 0.1)
    results, gates = [], []
    for _ in range(experts):
        gate = paddle.nn.Linear(width, 1, weights(0.1), bias_attr=False)
        gates.append(gate(current.squeeze(2)))
        inner = paddle.tanh(paddle.matmul(parameter([width, rank], 0.1).t(), current))
        inner = paddle.tanh(paddle.matmul(parameter([rank, rank], 0.4), inner))
        outer = paddle.matmul(parameter([width, rank], 0.3), inner) + bias
        results.append((first * outer).squeeze(2))
    shares = F.softmax(paddle.stack(gates, 1), axis=1)
    return paddle.matmul(paddle.stack(results, 2), shares) + current


def dcn_v2(data):
    label, slots, dense = criteo(data)
    first = joined_features(slots, linear(dense, 2 * DIM)).unsqueeze(2)
    hidden = low_rank_cross(first, low_rank_cross(first, first)).squeeze(2)
    for width in (32, 16):
        # Masks cannot match between the two programs, so dropout has its own test.
        hidden = F.dropout(relu_layers(hidden, [width], decay=1e-3), p=1e-12)
    clip = paddle.nn.ClipGradByGlobalNorm(0.5)
    return click_net(
        F.sigmoid(linear(hidden, 1)),
        label,
        optimizer=lambda: paddle.optimizer.Adam(0.002, grad_clip=clip),
    )


def normalized_layers(x, widths):
    for width in widths:
        x = paddle.nn.BatchNorm1D(width)(relu_layers(x, [width]))
    return x


def dlrm(data):
    label, slots, dense = criteo(data)
    bottom = normalized_layers(dense, [16, DIM])
    vectors = paddle.concat([*each_embedded(slots), bottom], axis=1)
    vectors = paddle.reshape(vectors, [-1, FIELDS + 1, DIM])
    products = paddle.bmm(vectors, paddle.transpose(vectors, [0, 2, 1]))
    dropped = paddle.ones_like(products) * float(np.finfo("float32").min / 100)
    marked = paddle.triu(products, 1) + paddle.tril(dropped, 0)
    pairs = paddle.masked_select(marked, paddle.greater_than(marked, dropped))
    pairs = paddle.reshape(pairs, [-1, FIELDS * (FIELDS + 1) // 2])
    logits = linear(normalized_layers(paddle.concat([bottom, pairs], axis=1), [32]), 2)
    net = two_class_net(logits, label)
    # Before a batch norm, the bias of a unit that is always on has a gradient of rounding errors
    # alone, which Adam would blow up into steps of full size.
    net.optimizer = lambda: paddle.optimizer.SGD(0.005)
    return net


def pooled(slot, kind="sum", width=DIM, **options):
    rows = paddle.static.nn.embedding(
        slot, [IDS, width], is_sparse=True, param_attr=weights(0.2, name="embedding"), **options
    )
    return paddle.static.nn.sequence_pool(rows, kind)


def slot_dnn(data):
    label = data.label("click")
    slots = [data.bags(str(slot), IDS) for slot in range(2, 12)]
    features = paddle.reshape(paddle.concat([pooled(slot) for slot in slots], 1), [-1, 10 * DIM])
    score = F.sigmoid(paddle.clip(linear(relu_layers(features, [32, 16]), 1), -15, 15))
    net = click_net(score, label)
    net.fetches += paddle.static.ctr_metric_bundle(score, paddle.cast(label, "float32"))
    return net


def gated(x, experts):
    shares = paddle.reshape(F.softmax(linear(x, len(experts))), [-1, len(experts), 1])
    stacked = paddle.reshape(paddle.concat(experts, 1), [-1, len(experts), experts[0].shape[1]])
    return paddle.sum(stacked * shares, axis=1)


def two_task_net(data, task_features):
    net = Net(0, [])
    for name, features in zip(("income", "marital"), task_features, strict=True):
        label = data.label(name)
        both = paddle.clip(F.softmax(linear(relu_layers(features, [8]), 2)), 1e-15, 1 - 1e-15)
        score = paddle.slice(both, axes=[1], starts=[1], ends=[2])
        net.loss += log_loss(score, label)
        net.scores.append(score)
        net.fetches += auc(both, label)
    return net


def mmoe(data):
    x = data.floats("input", 40, -1, 1)
    experts = [relu_layers(x, [16]) for _ in range(4)]
    return two_task_net(data, [gated(x, experts), gated(x, experts)])


def ple(data):
    tasks = [data.floats("input", 40, -1, 1)] * 2
    shared = tasks[0]
    for is_last in (False, True):
        common = [relu_layers(shared, [16])]
        own = [[relu_layers(x, [16]) for _ in range(2)] for x in tasks]
        if not is_last:
            shared = gated(shared, own[0] + own[1] + common)
        tasks = [gated(x, experts + common) for x, experts in zip(tasks, own, strict=True)]
    return two_task_net(data, tasks)


def esmm(data):
    shared = table(IDS, DIM, padding=0)
    fields = [paddle.sum(shared(data.ids(f"field_{i}", IDS, 3)), axis=1) for i in range(23)]
    features = paddle.concat(fields, axis=1)
    click, purchase = (
        F.softmax(linear(relu_layers(features, [32, 16]), 2))[:, 1:2] for _ in range(2)
    )
    both = click * purchase
    clicked, bought = data.label("ctr"), data.label("ctcvr")
    loss = log_loss(click, clicked) + log_loss(both, bought)
    return Net(loss, [click, both], fetches=auc(click, clicked) + auc(both, bought))


def word2vec(data):
    word = table(IDS, 16)(data.ids("input_word", IDS)).squeeze(1)
    true, negatives = data.ids("true_label", IDS), data.ids("neg_label", IDS, 5)
    vectors, biases = table(IDS, 16), table(IDS, 1)
    true_logit = paddle.sum(word * vectors(true).squeeze(1), 1, keepdim=True)
    true_logit += biases(true).squeeze(1)
    products = paddle.matmul(
        paddle.reshape(word, [-1, 1, 16]), vectors(negatives), transpose_y=True
    )
    negative_logits = paddle.reshape(products, [-1, 5]) + paddle.reshape(biases(negatives), [-1, 5])
    rows = paddle.shape(true_logit)[0]
    scores = [F.sigmoid(true_logit), F.sigmoid(negative_logits)]
    loss = F.binary_cross_entropy(scores[0], paddle.full([rows, 1], 1.0))
    loss += F.binary_cross_entropy(scores[1], paddle.full([rows, 5], 0.0))
    return Net(loss, scores, optimizer=lambda: paddle.optimizer.SGD(1.0))


def dssm(data):
    def tower():
        layers = [paddle.nn.Linear(40, 32), paddle.nn.ReLU(), paddle.nn.Linear(32, 16)]
        return paddle.nn.Sequential(*layers)

    query, documents = tower()(data.floats("query", 40, -1, 1)), tower()
    similarities = [
        F.cosine_similarity(query, documents(data.floats(name, 40, -1, 1))).reshape([-1, 1])
        for name in ("positive", "negative_0", "negative_1")
    ]
    shares = F.softmax(paddle.concat(similarities, axis=1), axis=1)
    hit = paddle.slice(shares, axes=[0, 1], starts=[0, 0], ends=[BATCH, 1])
    loss = paddle.mean(-paddle.sum(paddle.log(hit), axis=-1))
    return Net(loss, similarities[:1], name_scores=True)


def ncf(data):
    user, item = data.ids("user_input", IDS), data.ids("item_input", IDS)

    def embedded(ids, width):
        return paddle.flatten(table(IDS, width, sparse=False, decay=1e-3)(ids), 1, 2)

    factors = embedded(user, 8) * embedded(item, 8)
    hidden = relu_layers(paddle.concat([embedded(user, 16), embedded(item, 16)], -1), [16, 8], 1e-3)
    score = F.sigmoid(linear(paddle.concat([factors, hidden], -1), 1))
    return Net(log_loss(score, data.label()), [score], lambda: paddle.optimizer.Adam(0.002))


MODELS = [dnn, wide_deep, deepfm, dcn, dcn_v2, dlrm, slot_dnn]
MODELS += [mmoe, ple, esmm, word2vec, dssm, ncf]
