"""Chooses a decorated kernel's config while PyTorch traces it.

PyTorch never calls `run`. It would time the configs itself and check none, so they are pruned to
the one that finddb answers with. Nothing can be measured then, since the tensors are fake.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch._dynamo.comptime import comptime
from triton.runtime.autotuner import Heuristics

from .._space import Config, as_mapping
from ._kernel import KernelTuner, triton_config


def pruner(tuner: KernelTuner) -> Callable[..., list[Any]]:
    call: dict[str, Any] = {}
    made, restricted = _Shelf(), tuner.space.free_names

    def note(name: str, value: Any) -> None:
        is_restricted = any(f"{it}_".startswith(f"{name}_") for it in restricted)
        call[name] = _concrete(value, is_restricted)

    def note_locals(context: Any) -> None:
        name, value = context.get_local("name").as_python_constant(), context.get_local("value")
        if value.is_python_constant():
            note(name, value.as_python_constant())
        elif isinstance(proxy := _proxy_of(value), torch.fx.Proxy):
            note(name, proxy.node.meta["example_value"])

    def choose() -> str:
        kwargs = dict(call)
        call.clear()
        args = [kwargs.pop(it, None) for it in tuner.subject.names[: kwargs.pop("")]]
        return made.put(tuner.traced(args, kwargs))

    def extend(place: str, name: str, value: Any) -> str:
        return made.put({**as_mapping(getattr(made, place)), name: value})

    choose = torch.compiler.assume_constant_result(choose)
    extend = torch.compiler.assume_constant_result(extend)

    # PyTorch cannot both prune a kernel and apply the heuristics below it, so they are applied here.
    heuristics: list[tuple[str, Callable[[dict[str, Any]], Any]]] = []
    inner = tuner.subject.function
    while isinstance(inner, Heuristics):
        heuristics, inner = [*heuristics, *inner.values.items()], inner.fn

    def prune(configs: list[Any], named: dict[str, Any], /, **kwargs: Any) -> list[Any]:
        for name, value in {**named, **kwargs, "": len(named)}.items():
            if torch.compiler.is_dynamo_compiling():
                comptime(note_locals)
            else:
                note(name, value)
        place = choose()
        for name, heuristic in heuristics:
            value = heuristic({**named, **kwargs, **getattr(made, place).all_kwargs()})
            place = extend(place, name, bool(value) if isinstance(value, bool) else value)
        return [getattr(made, place)]

    return prune


class _Shelf:
    """Holds configs as attributes, since traced code may return only objects that it has read."""

    def put(self, config: Config) -> str:
        same = (name for name, it in vars(self).items() if as_mapping(it) == config)
        place = next(same, f"config_{len(vars(self))}")
        vars(self).setdefault(place, triton_config(config))
        return place


def _proxy_of(variable: Any) -> Any:
    try:
        return variable.as_proxy()
    except NotImplementedError:
        return None


def _concrete(value: Any, is_guarded: bool) -> Any:
    """A symbolic size as the one that is being traced. With a guard, the graph serves only that."""
    if isinstance(value, torch.SymInt | torch.SymFloat):
        kind = int if isinstance(value, torch.SymInt) else float
        return kind(value if is_guarded else value.node.hint or 0)
    if not isinstance(value, torch.Tensor):
        return value
    shape = [_concrete(it, is_guarded) for it in value.shape]
    strides = [_concrete(it, False) for it in value.stride()]
    with torch.utils._python_dispatch._disable_current_modes():
        return torch.empty_strided(shape, strides, dtype=value.dtype, device="meta")
