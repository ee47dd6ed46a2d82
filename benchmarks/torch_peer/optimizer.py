"""SGD, Adagrad and Adam as plain tensor expressions, which torch.compile fuses."""

import torch
from torch import Tensor

BETAS = (0.9, 0.999)


class Optimizer:
    def __init__(self, kind: str, rate: float, device: str) -> None:
        self.kind = kind
        self.rate = rate
        self.epsilon = 1e-10 if kind == "adagrad" else 1e-8
        # On the device, so that a CUDA graph can advance it.
        self.step = torch.zeros((), device=device)

    def with_state(self, weights: Tensor) -> list[Tensor]:
        count = ["sgd", "adagrad", "adam"].index(self.kind)
        return [weights, *(torch.zeros_like(weights) for _ in range(count))]

    def updated(self, values: list[Tensor], gradient: Tensor) -> list[Tensor]:
        """The weights and their state after this step."""
        weights, *state = values
        direction = gradient
        if self.kind == "adagrad":
            state = [torch.addcmul(state[0], gradient, gradient)]
            direction = gradient / (state[0].sqrt() + self.epsilon)
        elif self.kind == "adam":
            state = [
                state[0].lerp(gradient, 1 - BETAS[0]),
                state[1].lerp(gradient**2, 1 - BETAS[1]),
            ]
            correction = (1 - BETAS[1] ** self.step).sqrt() / (1 - BETAS[0] ** self.step)
            direction = correction * state[0] / (state[1].sqrt() + self.epsilon)
        return [weights - self.rate * direction, *state]
