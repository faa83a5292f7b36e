"""Makes the arguments and the trial for each size at which a range is measured."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from ._db import Layer
from ._key import Key
from ._space import Scalar, Space
from ._subject import Call, Compiler
from ._trial import Passed, Trial

Arguments = Callable[[int], tuple[Any, ...] | Mapping[str, Any]]

# This many sizes are tried below the end of the range, and below each half of that.
_MAX_PROBES = 512


class RangeTrials:
    """It holds the arguments of one size at a time, and starts with those of the largest.

    Each size keeps its compiler, which goes on working while other sizes have their turns. It also
    keeps its witness, so that its later turns wait for no others.
    """

    def __init__(
        self,
        layers: Iterable[Layer],
        key: Key,
        space: Space,
        arguments: Arguments,
        leading: Sequence[Any],
        new_compiler: Callable[[], Compiler],
        open_trial: Callable[[Call, Compiler], Trial],
    ) -> None:
        self._key, self._arguments, self._leading, self._open = key, arguments, leading, open_trial
        self._compilers: defaultdict[Scalar, Compiler] = defaultdict(new_compiler)
        self._passed: defaultdict[Scalar, Passed] = defaultdict(Passed)
        self._trial: Trial | None = None
        declared = next((dict(it)["range"] for it in layers if "range" in dict(it)), "")
        if not declared:
            raise ValueError('no range is declared: give one such as range="n=1..4096"')
        for field, first, last in re.findall(r"([^;=\s]+)\s*=([^;]*)\.\.([^;]+)", declared):
            self._field = field
            self._make(int(last))
            if self._fields.get(field) == int(last):
                self._go_to_allowed_size(space, int(first), int(last))
                return
        raise ValueError(
            f"the range {declared} must name a field of the key that follows the size, but the "
            f"arguments for its end have the key {self._fields}"
        )

    def __str__(self) -> str:
        return f"{self._field}={self._fields[self._field]}"

    def of(self, fields: dict[str, Scalar]) -> Trial:
        if fields != self._fields:
            self._make(int(fields[self._field]))
        if fields != self._fields:
            raise ValueError(
                f"only {self._field} may vary, but the arguments for {fields} have the key "
                f"{self._fields}. A key function can leave out the sizes that follow from it"
            )
        return self.current()

    def current(self) -> Trial:
        if self._trial is None:
            size = self._fields[self._field]
            self._trial = self._open(self.call, self._compilers[size])
            self._trial.passed = self._passed[size]
        return self._trial

    def close(self) -> None:
        try:
            self._end_trial()
        finally:
            while self._compilers:
                self._compilers.popitem()[1].close()

    def _go_to_allowed_size(self, space: Space, first: int, last: int) -> None:
        """The job is asked for at one size, which the restrictions must leave a config for."""
        tops = (last >> it for it in range(last.bit_length()))
        sizes = (it for top in tops for it in range(top, max(top - _MAX_PROBES, first - 1), -1))
        for size in sizes:
            try:
                space.for_problem([*(self._fields | {self._field: size}).items()]).some(1)
            except ValueError:
                continue
            if size != last:
                self._make(size)
            return

    def _end_trial(self) -> None:
        trial, self._trial = self._trial, None
        if trial:
            trial.close()

    def _make(self, size: int) -> None:
        self._end_trial()
        # The last size's arrays must go before the next are made.
        self.call: Call = (), {}
        made = self._arguments(size)
        if isinstance(made, Mapping):
            self.call = tuple(self._leading), dict(made)
        elif isinstance(made, tuple):
            self.call = (*self._leading, *made), {}
        else:
            raise TypeError(f"the arguments must be a tuple or a dict, not {type(made).__name__}")
        self._fields = dict(self._key.fields(*self.call))
