"""Python imports this as it starts under `finddb run`. It enables finddb once Triton is imported.

Any Python may run it, with or without finddb installed, so it needs only the standard library.
"""

from __future__ import annotations

import importlib.machinery
import importlib.util
import os
import sys

_HERE = os.path.dirname(os.path.abspath(__file__))


def _load(name: str, folders: list[str]) -> None:
    spec = importlib.machinery.PathFinder.find_spec(name, folders)
    if spec and spec.loader:
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


def _enable() -> None:
    try:
        if "finddb" not in sys.modules and importlib.util.find_spec("finddb") is None:
            _load("finddb", [os.path.normpath(os.path.join(_HERE, "../../.."))])
        importlib.import_module("finddb.triton").enable(
            bundle=os.environ.get("FINDDB_BUNDLE") or None,
            save_bundle=os.environ.get("FINDDB_SAVE_BUNDLE") or None,
        )
    except Exception as error:
        print(f"finddb: Triton tunes by itself in this process: {error!r}", file=sys.stderr)


class _AfterTriton:
    """An import finder that lets the others find Triton, and adds a step to its loading."""

    def find_spec(self, name: str, *where: object) -> importlib.machinery.ModuleSpec | None:
        if name != "triton":
            return None
        others = (it for it in sys.meta_path if it is not self and hasattr(it, "find_spec"))
        spec = next(filter(None, (it.find_spec(name, None) for it in others)), None)
        if spec is None or spec.loader is None:
            return spec
        load = spec.loader.exec_module

        def exec_module(module: object) -> None:
            load(module)  # type: ignore[arg-type]
            if getattr(module, "__name__", None) == "triton":
                _enable()

        spec.loader.exec_module = exec_module  # type: ignore[method-assign]
        return spec


if "triton" in sys.modules:
    _enable()
else:
    sys.meta_path.insert(0, _AfterTriton())

# This file hides the installation's own one.
sys.path[:] = [it for it in sys.path if os.path.abspath(it) != _HERE]
_load("sitecustomize", sys.path)
