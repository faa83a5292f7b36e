"""What is tuned, and how its configs get ready to run. Triton kernels extend both."""

import functools
import inspect
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from ._fingerprint import is_triton, unwrapped
from ._flow import Flow, flow_of
from ._space import Config, Space

Call = tuple[Sequence[Any], dict[str, Any]]


class Compiler:
    """Compiles one problem's configs. A plain function's are always ready."""

    def lanes(self, space: Space) -> int:
        """How many configs it wants to know of at once."""
        return 1

    def start(self, configs: Sequence[Config], call: Call) -> None:
        pass

    def was_compiled(self, config: Config) -> bool:
        """Whether a config that has been started had its code already."""
        return False

    def is_busy(self) -> bool:
        return False

    def wait(self, configs: Sequence[Config], seconds: float) -> int | None:
        """The position of a config that has compiled or been given up, if one does in time."""
        return 0

    def failure(self, config: Config) -> tuple[str, str] | None:
        """Waits for a config, and gives the kind and the text of what keeps it from running."""
        return None

    def note_time(self, config: Config, time_ms: float) -> None:
        pass

    def close(self) -> None:
        pass

    def in_turn(self, configs: Sequence[Config], call: Call) -> Iterator[Config]:
        """Yields the configs as they get ready, and leaves out those that fail to."""
        left = list(configs)
        self.start(left, call)
        while left:
            if (at := self.wait(left, 1.0)) is not None:
                config = left.pop(at)
                if self.failure(config) is None:
                    yield config


class Subject:
    """A function, which takes its config as keyword arguments."""

    is_kernel = False
    """A kernel raises before it writes, returns nothing of its work, and does not wait for it."""
    only_launches = False
    """Whether the time that Python takes to launch the work is left out, as in a graph."""

    def __init__(self, function: Any) -> None:
        self.function = function
        self.plain = unwrapped(function)
        try:
            parameters = list(inspect.signature(self.plain).parameters.values())
        except ValueError:  # A built-in function may have no signature.
            parameters = [inspect.Parameter("kwargs", inspect.Parameter.VAR_KEYWORD)]
        self.parameters = {it.name for it in parameters}
        self.names = [it.name for it in parameters if it.kind <= it.POSITIONAL_OR_KEYWORD]
        self.defaults = {it.name: it.default for it in parameters if it.default is not it.empty}
        self.takes_any_keyword = any(it.kind is it.VAR_KEYWORD for it in parameters)
        self.rest = next((it.name for it in parameters if it.kind is it.VAR_POSITIONAL), "args")

    @functools.cached_property
    def flow(self) -> Flow:
        return flow_of(self.plain, is_triton(self.function))

    def read_source(self) -> bool:
        """Works out `flow` ahead of its use, and says whether that was still to do."""
        return "flow" not in vars(self) and bool(self.flow)

    def compiler(self, is_background: bool) -> Compiler:
        return Compiler()

    def runs_to_compile(self, space: Space) -> bool:
        """Whether starting a compiler runs code that may write to the arguments."""
        return "pre_hook" in space.names

    def writable(self, named: Mapping[str, Any], space: Space) -> Collection[str] | None:
        """The arguments that a run may write, or `None` for all."""
        return None

    def own_kwargs(self, kwargs: dict[str, Any]) -> dict[str, Any]:
        """The keyword arguments that are the function's own, which a reference also takes."""
        return kwargs

    def begin_trial(self, config: Config, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        """Comes before each trial run, outside its time."""

    def end_trial(self) -> None:
        """Comes once a trial run's outputs have been read."""

    def run(self, config: Config, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        return self.function(*args, **kwargs, **config)
