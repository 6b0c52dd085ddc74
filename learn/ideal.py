"""A bench's noiseless readings as a function of tensors, with gradients."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np
import torch
import xarray as xr
from torch import Tensor
from torch.autograd.function import once_differentiable

import twin
from twin.bench.apparatus import parts_of
from twin.bench.bench import Bench
from twin.bench.loading import BenchLike
from twin.parts import PlacedError, within
from twin.schema.errors import InputError, suggestion
from twin.simulation.derivatives import by_key
from twin.simulation.forward import Commands, ForwardOperator
from twin.simulation.unknowns import NOISE, SHAKE, Unknowns


def readings(
    bench: BenchLike, numbers: Mapping[str, Any], like: xr.Dataset | None = None
) -> Tensor:
    """The noiseless `B` (row, sample, channel) of a bench, for rows of some of its numbers.

    `numbers` has a tensor (row, ...) in SI for each dotted key, such as "sources.magnet.position".
    All else that the bench draws is at the middle of its distribution. The samples are those of
    the first run of the recording `like`, or else of the bench's own first run.
    """
    operator = _operator(twin.load_bench(bench))
    if like is not None:
        operator = operator.at(Commands.of_run(like, 0))
    tensors = {
        key: it if isinstance(it, Tensor) else torch.tensor(np.asarray(it, float))
        for key, it in numbers.items()
    }
    for key, value in tensors.items():
        _check(operator.bench, key, value)
    rows = {len(it) for it in tensors.values()} - {1}
    if not tensors or len(rows) > 1:
        raise InputError("numbers: needs one or more keys, each with one row or the same count")
    given = [it.expand(max(rows, default=1), *it.shape[1:]) for it in tensors.values()]
    found: Tensor = _Readings.apply(operator, list(tensors), *given)  # type: ignore[no-untyped-call]
    return found


@lru_cache(maxsize=4)
def _operator(bench: Bench) -> ForwardOperator:
    if not bench.magnetometers and not bench.lock_ins:
        raise InputError("the bench has no magnetometer and no lock-in")
    commands = Commands.of_run(twin.simulate(bench, 1), 0)
    return ForwardOperator.steady(bench, commands, Unknowns.of(bench))


def _check(bench: Bench, key: str, value: Tensor) -> None:
    known = {
        f"{place}.{name}": quantity
        for place, part in parts_of(bench)
        for name, quantity in part.quantities().items()
        if quantity.varies and name not in (*NOISE, *SHAKE, "present")
    }
    if key not in known:
        raise PlacedError(key, f"is no number that readings follow; {suggestion(key, known)}")
    shape = known[key].shape
    sizes = zip(shape[::-1], value.shape[::-1], strict=False)
    if value.ndim <= len(shape) or any(isinstance(n, int) and n != m for n, m in sizes):
        needed = ", ".join(["row", *(str(size or "n") for size in shape)])
        raise PlacedError(key, f"needs the shape ({needed}), got {tuple(value.shape)}")
    with within(key):
        known[key].check_range(value.detach().cpu().numpy())


class _Readings(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, operator: ForwardOperator, keys: list[str], *numbers: Tensor) -> Tensor:
        arrays = [it.detach().cpu().double().numpy().copy() for it in numbers]
        ctx.operator, ctx.values = operator, dict(zip(keys, arrays, strict=True))
        ctx.save_for_backward(*numbers)
        dtype = torch.promote_types(numbers[0].dtype, torch.float32)
        return torch.tensor(operator.readings(ctx.values), dtype=dtype, device=numbers[0].device)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, weights: Tensor) -> tuple[Tensor | None, ...]:
        by = weights.cpu().double().numpy()

        def gradient(key: str, like: Tensor) -> Tensor:
            found = np.einsum("rpc,rpc...->r...", by, by_key(ctx.operator, ctx.values, key))
            return torch.tensor(found).to(like)

        each = zip(ctx.values, ctx.saved_tensors, ctx.needs_input_grad[2:], strict=True)
        gradients = [gradient(key, like) if needed else None for key, like, needed in each]
        return None, None, *gradients
