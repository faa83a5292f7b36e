"""Compares what two runs wrote and returned."""

import functools
import math
import numbers
import operator
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, is_dataclass
from typing import Any, NamedTuple

from .. import _native
from .._arrays import dtype_of, is_inexact, library_for, library_of, parts
from .._flow import Flow
from .._space import Config
from . import reductions
from .arguments import FUNCTION, Arguments, comparable_parts, frozen, is_same
from .objects import has_attributes, is_table, replaced, walk

RESULT = "the result"
# TF32, which `dot` makes of fp32 operands by default, has as many digits as fp16.
_FLOAT16_EPSILON, _BFLOAT16_EPSILON = 2.0**-10, 2.0**-7
_OPERAND_ROUNDINGS = 4


@dataclass(frozen=True)
class Run:
    """One trial run, as a `compare` function sees it."""

    config: Config
    """It is empty for the reference."""
    result: Any
    arguments: Mapping[str, Any]
    """The arguments by name, as the run left them. Unwritten elements may hold NaNs."""


@dataclass(frozen=True)
class Checking:
    is_on: bool = True
    reference: Callable[..., Any] | None = None
    atol: float | None = None
    rtol: float | None = None
    compare: Callable[[Run, Run], object] | None = None
    outputs: frozenset[str] | None = None
    scratch: frozenset[str] = frozenset()
    is_vouched_for: bool = False
    """Whether a library ships the configs as all being right."""
    needs_majority: bool = False
    """In a range, the default's word alone would rule the other configs out at every size."""

    def __post_init__(self) -> None:
        if not all(part is None or part >= 0 for part in (self.atol, self.rtol)):
            raise ValueError("atol and rtol must not be negative")

    @property
    def tolerance(self) -> tuple[float, float] | None:
        is_given = (self.atol, self.rtol) != (None, None)
        return (self.atol or 0.0, self.rtol or 0.0) if is_given else None

    @property
    def writable(self) -> frozenset[str] | None:
        return None if self.outputs is None else self.outputs | self.scratch


class Finding(NamedTuple):
    """What the library stores of a check."""

    checked: bool
    errors: tuple[float, float] | None
    uncompared: list[str]


class Outcome:
    """What one run returned and changed, by path. It is valid until the next run, unless kept."""

    def __init__(
        self, config: Config, result: Any, arguments: Arguments, scratch: Collection[str]
    ) -> None:
        self.config, self.result, self.arguments = config, result, arguments
        self.values = {} if result is None else comparable_parts(_returned(result))
        self._tables = {
            path: it.value for path, it in arguments.nodes.items() if is_table(it.value)
        }
        self.values |= {
            path: value
            for path, value in arguments.changes().items()
            if argument_of(path) not in scratch
        }
        self._summaries: dict[tuple[str, bool], reductions.Rows] = {}
        self._block_starts: dict[str, Any] = {}
        for path, parity in arguments.parities.items():
            if argument_of(path) not in scratch and (changes := parity.changes()):
                arguments.written.add(path)
                where, part = f"{path}[the blocks written]", f"{path}[the written part]"
                self.values[where], self.values[part], self._block_starts[part] = changes

    def kept(self, like: "Outcome | None" = None) -> "Outcome":
        """Where the kept outcome `like` has the same values, its copies serve."""
        copies = {}
        for path, value in self.values.items():
            known = like and like.get(path)
            is_copy = known is not value and is_same(value, known)
            copies[id(value)] = known if is_copy else frozen(value)
        nodes = walk({RESULT: self.result})
        held = {
            it.path: copies[id(it.value)]
            for it in nodes
            if library_of(it.value) and id(it.value) in copies
        }
        self.result = replaced({RESULT: self.result}, held)[RESULT]
        self.values = {path: copies[id(value)] for path, value in self.values.items()}
        self._tables = {path: table.copy() for path, table in self._tables.items()}
        return self

    def get(self, path: str) -> Any:
        return self.values.get(path, self.arguments.starts.get(path))

    def start(self, path: str) -> Any:
        """What the array at `path` held before the run, or `None` if the run made it."""
        start: Any = self._block_starts.get(path, self.arguments.starts.get(path))
        value = self.get(path)
        is_alike = library_of(start) and library_of(start) is library_of(value)
        fits = is_alike and (start.shape, start.dtype) == (value.shape, value.dtype)
        return start if fits else None

    def summary(self, path: str) -> reductions.Rows:
        key = path, path in self.arguments.updated
        if key not in self._summaries:
            self._summaries[key] = reductions.summary(self.get(path), self.start(path), key[1])
        return self._summaries[key]

    def is_informative(self, path: str) -> bool:
        value = self.values[path]
        if library_of(value):
            return _native.is_informative(self.summary(path))
        return bool(value and value == value)

    def norm(self, path: str) -> float:
        """That of the written elements, or infinity unless they are all finite floats."""
        if not (library_of(value := self.get(path)) and is_inexact(value)):
            return math.inf
        rows = self.summary(path)
        return math.sqrt(sum(it[3] if it[0] == it[1] else math.inf for it in rows))

    def digests(self) -> dict[str, Any]:
        """Enough to tell whether a later run gives the same bits."""
        return {path: frozen(_digest(value)) for path, value in self.values.items()}

    def has_same_bits(self, digests: Mapping[str, Any]) -> bool:
        own = self.values
        return own.keys() == digests.keys() and all(
            is_same(_digest(own[it]), digests[it]) for it in own
        )

    def as_run(self) -> Run:
        named = {name: self.get(name) for name in self.arguments.named if name != FUNCTION}
        for name in [name for name, value in named.items() if value is None]:
            inner = {
                path: value
                for path, value in (self.arguments.starts | self.values | self._tables).items()
                if argument_of(path) == name and (library_of(value) or is_table(value))
            }
            named |= replaced({name: self.arguments.named[name]}, inner)
        return Run(self.config, self.result, named)


def _digest(value: Any) -> Any:
    return library.digest(value) if (library := library_of(value)) else value


def _returned(result: Any) -> Iterator[tuple[str, Any]]:
    """Yields a result's parts. Of an object, only the arrays count, as they do in a dataclass argument."""
    for path, part in parts(result, RESULT, is_result=True):
        yield path, part
        if has_attributes(part) and not (is_dataclass(part) or isinstance(part, Collection)):
            yield from ((it.path, it.value) for it in walk({path: part}) if library_of(it.value))


def is_state(path: str) -> bool:
    """Whether the path leads to an attribute or a global, which need not be meant as an output."""
    return path.startswith(FUNCTION) or ("." in path and not path.startswith(RESULT))


def argument_of(path: str) -> str:
    return path.partition("[")[0].partition(".")[0]


@dataclass
class Comparison:
    objections: dict[str, str] = field(default_factory=dict)
    explained: dict[str, str] = field(default_factory=dict)
    errors: dict[str, tuple[float, float]] = field(default_factory=dict)

    @property
    def objection(self) -> str | None:
        return next((f"{_label(path)} {how}" for path, how in self.objections.items()), None)

    @property
    def largest_errors(self) -> tuple[float, float] | None:
        errors = [it for path, it in self.errors.items() if path not in self.explained]
        return (max(it[0] for it in errors), max(it[1] for it in errors)) if errors else None


def _label(path: str) -> str:
    return path if path.startswith("the ") else f"`{path}`"


class Expectation:
    """A kept outcome that others must agree with."""

    def __init__(self, outcome: Outcome, checking: Checking, flow: Flow) -> None:
        self.outcome = outcome
        self.left_out: set[str] = set()
        self._checking = checking
        self._flow = flow
        self._rule = functools.cache(functools.partial(_rule, outcome, checking.tolerance))

    def compare(self, got: Outcome) -> Comparison:
        if hook := self._checking.compare:
            runs = got.as_run(), self.outcome.as_run()
            try:
                agrees = hook(*runs)
            except Exception as error:
                raise _native.Error(f"`compare` raised {error!r}") from error
            if agrees is None:
                raise TypeError("`compare` must return whether the two runs agree")
            return Comparison({} if agrees else {"the run": "is refused by `compare`"})
        comparison = self.differences(got, operator.or_)
        agreed = self.outcome.values.keys() - comparison.objections.keys() - self.left_out
        for path in list(comparison.objections):
            if why := self._explanation(path, got, agreed):
                comparison.explained[path] = why
                del comparison.objections[path]
        comparison.explained |= dict.fromkeys(self.left_out, "configs differ")
        return comparison

    def differences(self, got: Outcome, select: reductions.Selection) -> Comparison:
        """Compares every output, and explains nothing. `select` takes all that this one wrote."""
        comparison = Comparison()
        for path in sorted((got.values.keys() | self.outcome.values.keys()) - self.left_out):
            a, b = got.get(path), self.outcome.get(path)
            how: str | None
            if is_same(a, b):
                how, errors = None, (0.0, 0.0)
            elif is_state(path) and self._follows_config(got, a, b):
                continue
            elif a is not None and b is not None:
                how, errors = self._judge(path, a, b, select)
            else:
                how, errors = "is missing on one side", _UNLIKE
            comparison.errors[path] = errors
            if how:
                comparison.objections[path] = how
        return comparison

    def _follows_config(self, got: Outcome, a: Any, b: Any) -> bool:
        """An object may keep a config's value, or a cache or a buffer that is made to fit it."""
        if a is None or b is None:
            return True
        if library_of(a) or library_of(b):
            return getattr(a, "shape", None) != getattr(b, "shape", None)
        wanted = self.outcome.config
        return any(
            is_same(a, it) and is_same(b, wanted.get(name, b)) for name, it in got.config.items()
        )

    def fills_gaps(self, got: Outcome, comparison: Comparison) -> bool:
        """Whether `got` agrees in no output, and has numbers where this has gaps or NaNs."""
        wanted, differing = self.outcome, comparison.objections.keys()
        if any(map(wanted.is_informative, wanted.values.keys() - differing - self.left_out)):
            return False

        def finite(outcome: Outcome, path: str) -> float:
            return sum(row[1] for row in outcome.summary(path))

        arrays = (it for it in differing if library_of(got.get(it)) and library_of(wanted.get(it)))
        alike = (it for it in arrays if got.get(it).shape == wanted.get(it).shape)
        return any(finite(got, path) > finite(wanted, path) for path in alike)

    def _judge(
        self, path: str, got: Any, wanted: Any, select: reductions.Selection
    ) -> tuple[str | None, tuple[float, float]]:
        library = library_of(wanted)
        if library is not library_of(got):
            return f"is a {type(got).__name__}, and not a {type(wanted).__name__}", _UNLIKE
        if library is None:
            how, errors = self._judge_scalars(got, wanted)
            return how and f"is {got!r:.80}, and not {wanted!r:.80}", errors
        if got.shape != wanted.shape:
            return f"has the shape {tuple(got.shape)}, and not {tuple(wanted.shape)}", _UNLIKE
        start = self.outcome.start(path) if got.dtype == wanted.dtype else None
        # Only a reference may be more exact than a config.
        own = library.epsilon(got) if self._checking.reference else 0.0
        if not (epsilon := max(own, library.epsilon(wanted))):
            count = reductions.count_unequal(got, wanted, start, select)
            return (f"differs in {count} places", _UNLIKE) if count else (None, (0.0, 0.0))
        rule = self._rule(path, max(epsilon, _autocast_epsilon(wanted), self._epsilon(wanted)))
        return rule.judge(reductions.difference(got, wanted, start, rule.tolerance, select))

    def _epsilon(self, array: Any) -> float:
        """An fp32 output is only as exact as the operands of `dot` that configs round differently."""
        own = library_for(array).epsilon(array)
        if not self._flow.multiplies_sums or dtype_of(array) != "float32":
            return own
        types = map(dtype_of, self.outcome.arguments.arrays.values())
        operand = _BFLOAT16_EPSILON if "bfloat16" in types else _FLOAT16_EPSILON
        # A rule allows the root of its epsilon.
        return (_OPERAND_ROUNDINGS * operand) ** 2

    def _judge_scalars(self, got: Any, wanted: Any) -> tuple[str | None, tuple[float, float]]:
        are_numbers = isinstance(got, numbers.Complex) and isinstance(wanted, numbers.Complex)
        if not are_numbers or isinstance(got, numbers.Integral):
            return "differs", _UNLIKE
        epsilon = sys.float_info.epsilon
        typed: Any = got if self._checking.reference else wanted
        if hasattr(typed, "dtype") and typed.dtype.kind in "fc":
            epsilon = float(sys.modules["numpy"].finfo(typed.dtype).eps)
        a, b = complex(got), complex(wanted)
        pairs = [(a.real, b.real), (a.imag, b.imag)] if a.imag or b.imag else [(a.real, b.real)]
        return _native.judge_numbers(epsilon, self._checking.tolerance, pairs)

    def _explanation(self, path: str, got: Outcome, agreed: Collection[str]) -> str | None:
        start = self.outcome.start(path)
        if start is None or got.start(path) is None or self.outcome.arguments.is_in_place:
            return None
        others = (it for it in agreed if library_of(self.outcome.values[it]) or RESULT in it)
        may_be_scratch = (
            path in self._flow.read_back
            and path not in (self._checking.outputs or ())
            and any(map(self.outcome.is_informative, others))
        )
        # A coarser rule forgives more in a total, but takes more totals for zero, which prove nothing.
        epsilons = sorted({library_for(start).epsilon(start), self._epsilon(start)})
        reasons = (self._reason(path, got, it, may_be_scratch) for it in epsilons)
        return next(filter(None, reasons), None)

    def _reason(self, path: str, got: Outcome, epsilon: float, may_be_scratch: bool) -> str | None:
        rule, start = self._rule(path, epsilon), self.outcome.start(path)
        a, b = got.get(path), self.outcome.get(path)
        where_both_wrote = reductions.difference(a, b, start, rule.tolerance, operator.and_)
        why = rule.explain(got.summary(path), where_both_wrote, may_be_scratch)
        if why or not epsilon:
            return why
        # Code may clear a buffer before it writes its partial sums, so zeros are also unwritten.
        zeros = library_for(start).constant_like(start, 0)
        rule = _native.Rule(epsilon, self._checking.tolerance, reductions.summary(b, zeros))
        where_both_wrote = reductions.difference(a, b, zeros, rule.tolerance, operator.and_)
        return rule.explain(reductions.summary(a, zeros), where_both_wrote, False)


_UNLIKE = (math.inf, math.inf)


def _autocast_epsilon(array: Any) -> float:
    """Under autocast, an fp32 output may be made of parts that were rounded to a narrower type."""
    torch = sys.modules.get("torch")
    if not (torch and isinstance(array, torch.Tensor) and array.dtype == torch.float32):
        return 0.0
    device = array.device.type
    is_on = torch.is_autocast_enabled(device)
    return float(torch.finfo(torch.get_autocast_dtype(device)).eps) if is_on else 0.0


def _rule(
    wanted: Outcome, given: tuple[float, float] | None, path: str, epsilon: float
) -> _native.Rule:
    return _native.Rule(epsilon, given, wanted.summary(path))
