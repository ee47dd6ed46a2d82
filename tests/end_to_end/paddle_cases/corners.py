"""Small models whose last batch, or whose scores, Paddle treats in a way of its own."""

import paddle
import paddle.nn.functional as F

from .parts import BATCH, STEPS, Net, linear, log_loss, parameter


def sgd():
    return paddle.optimizer.SGD(0.1)


def batch_norm_of_one_row(data):
    data.rows = BATCH * (STEPS - 1) + 1
    hidden = paddle.matmul(data.floats("x", 5), parameter([5, 4], 1))
    score = F.sigmoid(linear(paddle.static.nn.batch_norm(hidden), 1))
    return Net(log_loss(score, data.label()), [score], sgd)


def classes_on_a_middle_axis(data):
    logits = paddle.reshape(linear(data.floats("x", 5), 12), [-1, 3, 4])
    labels = paddle.reshape(data.ids("classes", 3, 4), [-1, 1, 4])
    return Net(F.cross_entropy(logits, labels, axis=1), [F.softmax(logits, axis=1)], sgd)


CORNERS = [batch_norm_of_one_row, classes_on_a_middle_axis]
