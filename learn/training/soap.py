"""SOAP (Vyas and others, 2024): Adam in the eigenbases of each layer's gradient covariances.

Small regression networks are badly conditioned, and this reaches Adam's error in far fewer steps.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

_MOMENTUM, _MEMORY = 0.95, 0.99
_STEPS_BETWEEN_BASES = 20
_LARGEST_ROTATED = 512  # A longer side would cost more than it saves.


class Soap(torch.optim.Optimizer):
    def __init__(self, parameters: Iterable[Tensor], lr: float, weight_decay: float = 0.0) -> None:
        super().__init__(parameters, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weights in group["params"]:
                if weights.grad is not None:
                    change = _direction(weights.grad.reshape(len(weights), -1), self.state[weights])
                    if weights.ndim > 1:
                        weights.mul_(1 - group["lr"] * group["weight_decay"])
                    weights.add_(change.reshape(weights.shape), alpha=-group["lr"])


def _direction(gradient: Tensor, state: dict[str, Any]) -> Tensor:
    if not state:
        _begin(gradient, state)
    state["step"] += 1
    step = int(state["step"])
    for side, rows in (("left", gradient), ("right", gradient.T)):
        if side in state:
            state[f"{side}_spread"].addmm_(rows, rows.T, beta=_MEMORY)
            if step % _STEPS_BETWEEN_BASES == 1:
                _renew_basis(state, side, first=step == 1)
    state["mean"].lerp_(gradient, 1 - _MOMENTUM)
    state["square"].lerp_(_rotated(gradient, state).square(), 1 - _MEMORY)
    scaled = _rotated(state["mean"], state) / (state["square"].sqrt() + 1e-8)
    if "left" in state:
        scaled = state["left"] @ scaled
    if "right" in state:
        scaled = scaled @ state["right"].T
    return scaled.mul_((1 - _MEMORY**step) ** 0.5 / (1 - _MOMENTUM**step))  # type: ignore[no-any-return]


def _begin(gradient: Tensor, state: dict[str, Any]) -> None:
    state["step"] = torch.zeros((), dtype=torch.int64)
    state["mean"], state["square"] = torch.zeros_like(gradient), torch.zeros_like(gradient)
    for side, size in zip(("left", "right"), gradient.shape, strict=True):
        if min(gradient.shape) > 1 and size <= _LARGEST_ROTATED:
            state[side] = torch.eye(size, device=gradient.device)
            state[f"{side}_spread"] = gradient.new_zeros(size, size)


def _rotated(matrix: Tensor, state: dict[str, Any]) -> Tensor:
    if "left" in state:
        matrix = state["left"].T @ matrix
    return matrix @ state["right"] if "right" in state else matrix


def _renew_basis(state: dict[str, Any], side: str, first: bool) -> None:
    """One step of power iteration, which keeps each direction with its own second moment."""
    spread = state[f"{side}_spread"]
    if first:
        state[side] = torch.linalg.eigh(spread.double()).eigenvectors.flip(1).float().contiguous()
        return
    product = spread @ state[side]
    order = (product * state[side]).sum(0).argsort(descending=True, stable=True)
    state["square"] = state["square"].index_select(0 if side == "left" else 1, order)
    state[side] = torch.linalg.qr(product[:, order]).Q.contiguous()
