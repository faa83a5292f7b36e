"""Lets Triton compile for a GPU that is not there. A test says in Python what each launch does."""

import types

import torch
import triton
from triton.backends.compiler import GPUTarget

# Each kernel's stand-in, by its name. It gets the launch's arguments by name.
BODIES = {}


def _launcher(source, metadata):
    names = source.fn.arg_names
    return lambda *args: BODIES[source.name](dict(zip(names, args[-len(names) :], strict=True)))


triton.runtime.driver.set_active(
    types.SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda device: 0,
        get_current_target=lambda: GPUTarget("cuda", 80, 32),
        get_active_torch_device=lambda: torch.device("cpu"),
        get_benchmarker=lambda: lambda call, quantiles: [call() or 1.0] * 3,
        launcher_cls=_launcher,
        utils=types.SimpleNamespace(
            get_device_properties=lambda device: {"max_shared_mem": 4096},
            load_binary=lambda *_: (1, 1, 32, 0, 1024),
            unload_module=lambda module: None,
        ),
    )
)
