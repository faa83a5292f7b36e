"""Finds values to check configs on, such that a wrong config would show.

The call's own values are kept wherever they can tell. Blank inputs give way to copies that hold
random values, and an output that is only written starts as NaNs. An output that the caller has
filled with one value keeps it, since right configs may rely on that.
"""

import math
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial
from typing import Any

from .._arrays import (
    dtype_of,
    is_inexact,
    is_out_of_memory,
    library_for,
    library_of,
    may_overlap,
    parts,
)
from .._flow import Flow
from .arguments import FUNCTION, Arguments, UntunableError
from .compare import Checking, Expectation, Outcome, argument_of
from .reductions import constant_in

# Runs one config, or the reference, and gives `None` if it raises.
Attempt = Callable[[Arguments], Outcome | None]
# An output's terms have cancelled if it grows this many times on inputs that are made smaller.
_CANCELLED = 16


def with_outputs_cleared(
    first: Outcome, attempt: Attempt, only_written: Collection[str]
) -> Outcome:
    """Repeats a kept run, with values that cannot be its answer in arrays that the code never reads.

    These are the integer arrays, and those that the run left as they were. Other runs find the rest.
    """
    real, starts = first.arguments, {}
    for path, array in real.arrays.items():
        is_output = argument_of(path) in only_written and real.starts[path] is not array
        if not is_output or (is_inexact(array) and path in first.values):
            continue
        is_free = math.prod(array.shape) and not _is_shared(array, real)
        if not (is_free and _may_hold_answer(path, first)):
            continue
        if is_inexact(array):
            starts[path] = library_for(array).constant_like(array, math.nan)
        elif dtype_of(array).startswith(("int", "uint", "bool")):
            starts[path] = library_for(array).unlike(first.get(path))
    outcome = attempt(real.with_starts(starts)) if starts else None
    return outcome.kept(first) if outcome else first


def _is_shared(array: Any, real: Arguments) -> bool:
    """Whether another argument may lead to the same memory, and be read."""
    passed = [it for _, it in parts(real.named, "") if library_of(it)]
    is_passed_twice = sum(may_overlap(array, it) for it in passed) > 1
    return is_passed_twice or sum(may_overlap(array, it) for it in real.arrays.values()) > 1


def informative_outcome(
    first: Outcome, attempt: Attempt, only_read: Collection[str], stored_to: Collection[str]
) -> Outcome:
    """Returns a kept outcome whose `arguments` are fit for checking, or raises `UntunableError`.

    `first` is the kept outcome on the call's own values. The code is known not to write the
    arguments in `only_read`, and to have a store to each of those in `stored_to`.
    """
    real = first.arguments
    for path in real.parities.keys() - real.written:
        # On other values the kernel might write more of it than can be put back.
        raise UntunableError(f"`{path}` is too large to copy, and this call does not change it")
    floats = varied_paths(real)
    idle = [path for path in real.arrays if path not in first.values and path not in real.written]
    inputs = [path for path in floats if path in idle or not idle]
    constants = {path: constant_in(real.starts[path]) for path in inputs}
    # A zero stands for "fill with random values", and anything else for "scale by random factors".
    blank: dict[str, float | None] = {path: 0 for path, it in constants.items() if it == 0}
    if None not in constants.values():  # The whole call is a dummy, such as one on ones.
        blank |= {
            path: it for path, it in constants.items() if math.prod(real.starts[path].shape) > 1
        }

    # An array that the run left as it was may be an output that held the answer already.
    suspects = [path for path in idle if argument_of(path) not in only_read]
    shaken = floats if set(suspects) - set(floats) else suspects
    vary = partial(_vary, real, dict.fromkeys(shaken) | blank, attempt)
    # The memory of a kernel's last result is often handed out again, and that shows without copies.
    is_recycled = bool(only_read) and not blank and _writes_all(real, suspects, floats, attempt)
    varied = first if is_recycled else vary() or first
    outputs = [
        path for path in real.arrays if path in varied.values or (is_recycled and path in suspects)
    ]

    outcome = first
    if blank and varied is not first:
        # What this config leaves alone may be the workspace of others, which need its zeros.
        spared = {*outputs, *(it for it in blank if argument_of(it) in stored_to)}
        kept = {path: it for path, it in blank.items() if path not in spared}
        same = kept == blank and set(shaken) <= set(blank)
        outcome = varied if same or not idle else _vary(real, kept, attempt) or first
    stale = [
        path
        for path in floats
        if path in real.written
        and real.starts[path] is not real.arrays[path]
        and (path in outcome.values or path in outputs)
        and _may_hold_answer(path, outcome)
    ]
    starts = outcome.arguments.starts
    outcome = poisoned(outcome, stale, attempt) or _poisoned_singly(outcome, stale, attempt)
    only_written = {path for path in stale if outcome.arguments.starts[path] is not starts[path]}
    del starts
    if any(path not in outcome.values for path in outputs):
        outcome = (vary() or first) if is_recycled else varied
    if suspects and not outcome.values and (filled := _corrected(real, floats, attempt)):
        return filled
    if not can_tell(outcome):
        outcome = _vary(real, dict.fromkeys(floats, 0), attempt) or outcome
    if first.values and not outcome.values and (filled := _corrected(real, floats, attempt)):
        return filled
    if not can_tell(outcome):
        raise UntunableError(
            "its outputs are all zeros or NaNs, or nothing is written, so a wrong config would not "
            "show. A later call will be tried"
        )
    copied = {path for path in floats if real.starts[path] is not real.arrays[path]}
    outcome.arguments.updated = copied - only_written
    return outcome


def _corrected(real: Arguments, floats: list[str], attempt: Attempt) -> Outcome | None:
    """Code that leaves some values as they are may correct others in place, as a ReLU does."""
    if not floats:
        return None
    filled = attempt(with_random_values(real, dict.fromkeys(floats, 0), is_gentle=False))
    if not (filled and filled.values and all(_is_finite(filled, it) for it in floats)):
        return None
    filled.arguments.is_in_place = True
    return filled.kept()


def without_cancellation(
    real: Arguments,
    norms: Mapping[str, list[float]],
    attempt: Attempt,
    may_one_be_wrong: bool,
    are_errors_finite: bool,
) -> Outcome | None:
    """A kept outcome on other inputs, if these leave only rounding in some outputs.

    Centred data has such sums, and a norm has such gradients after `y.sum().backward()`. `norms`
    has those outputs' norms in two runs that differ.
    """
    inputs = [path for path in varied_paths(real) if path not in real.written]
    if real.parities or not inputs:
        return None
    arrays = (real.starts[it] for it in inputs if math.prod(real.starts[it].shape) > 1)
    has_constant = any(map(constant_in, arrays))
    # A large error may be a data race that shows only now, so by default both must be small.
    pick = min if may_one_be_wrong and has_constant else max
    sizes = {path: pick(it) for path, it in norms.items()}
    # Rounding leaves no gaps and no NaNs, so those alone are no reason to copy the inputs.
    if math.inf in sizes.values() or not (has_constant or are_errors_finite):
        return None
    try:
        varied = attempt(with_random_values(real, dict.fromkeys(inputs), is_gentle=False))
        if varied and all(_CANCELLED * sizes[it] < varied.norm(it) < math.inf for it in sizes):
            varied.arguments.updated, varied.arguments.is_in_place = real.updated, real.is_in_place
            return varied.kept()
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
    return None


def _is_finite(outcome: Outcome, path: str) -> bool:
    return all(written == finite for written, finite, *_ in outcome.summary(path))


def _writes_all(real: Arguments, paths: list[str], floats: list[str], attempt: Attempt) -> bool:
    """Whether a run changes each of these arrays when it finds zeros there."""
    if not paths or any(it not in floats or real.starts[it] is real.arrays[it] for it in paths):
        return False
    zeros = {it: library_for(real.arrays[it]).constant_like(real.arrays[it], 0) for it in paths}
    outcome = attempt(real.with_starts(zeros))
    return outcome is not None and all(it in outcome.values for it in paths)


def require_work(outcome: Outcome, must_write: bool) -> None:
    """Refuses a call that has nothing to do, such as one on an empty batch."""
    is_empty = any(not math.prod(it.shape) for it in outcome.arguments.arrays.values())
    if not outcome.values and (must_write or is_empty):
        raise UntunableError(
            "nothing is written, so a wrong config would not show. A later call will be tried"
        )


def require_real_inputs(
    outcome: Outcome, scratch: Collection[str], only_read: Collection[str] | None
) -> None:
    """Refuses a warm-up on zeros in the inputs that cannot be varied, which are indices and tables."""
    arguments = outcome.arguments
    constants: dict[str, bool] = {}
    for path, start in arguments.starts.items():
        name = argument_of(path)
        is_input = path not in outcome.values and path not in arguments.written
        is_input &= name not in (FUNCTION, "self", *scratch) and (
            only_read is None or name in only_read
        )
        if not (is_input and library_of(start) and math.prod(start.shape) > 1):
            continue
        is_column = path not in arguments.arrays and not path.endswith(
            ("rows]", "columns]", "mask]")
        )
        is_index = "int" in str(start.dtype) or name in arguments.indices
        if is_column or (path in arguments.arrays and is_index):
            constants[name] = constants.get(name, True) and constant_in(start) == 0
    if constants and all(constants.values()):
        raise UntunableError(
            f"`{next(iter(constants))}` holds only zeros, as in a warm-up, so a wrong config might "
            "not show. A later call will be tried"
        )


def varied_paths(arguments: Arguments) -> list[str]:
    """The arrays that may hold other values in a trial. Indices stay, and so do all integers."""
    return [
        path
        for path, array in arguments.arrays.items()
        if is_inexact(array) and math.prod(array.shape)
        if argument_of(path) not in (FUNCTION, *arguments.indices)
        if path not in arguments.parities and library_for(array).fits_twice(array)
    ]


def _may_hold_answer(path: str, outcome: Outcome) -> bool:
    constant = constant_in(outcome.arguments.starts[path])
    return constant is None or (constant != 0 and path not in outcome.values)


def can_tell(outcome: Outcome) -> bool:
    """Whether the call is good for tuning. Code with no outputs at all is tuned unchecked."""
    if arrays := [path for path, value in outcome.values.items() if library_of(value)]:
        return any(map(outcome.is_informative, arrays))
    if any(map(outcome.is_informative, outcome.values)):
        return True
    if any(value != value for value in outcome.values.values()):
        return False
    arguments = outcome.arguments
    exact = [arguments.starts[path] for path, it in arguments.arrays.items() if not is_inexact(it)]
    if outcome.values:
        return not any(constant_in(array) == 0 for array in exact)
    return not exact


def with_random_values(
    real: Arguments, constants: Mapping[str, float | None], is_gentle: bool
) -> Arguments:
    """Gentle values are positive, and gentle scaling is by one factor for a whole array."""
    real.restore()
    new = {
        path: library_for(real.arrays[path]).randomised(real.arrays[path], seed, it == 0, is_gentle)
        for seed, (path, it) in enumerate(constants.items())
    }
    return real.with_arrays(new)


def _vary(
    real: Arguments, constants: Mapping[str, float | None], attempt: Attempt
) -> Outcome | None:
    for is_gentle in (False, True) if constants else ():
        outcome = attempt(with_random_values(real, constants, is_gentle))
        if outcome and can_tell(outcome):
            return outcome.kept()
    return None


def poisoned(before: Outcome, paths: Collection[str], attempt: Attempt) -> Outcome | None:
    """The outcome with NaNs in these arrays at the start, unless the code reads them."""
    if not paths:
        return before
    arguments = before.arguments
    arrays = {path: arguments.arrays[path] for path in paths}
    starts = {
        path: library_for(array).constant_like(array, math.nan) for path, array in arrays.items()
    }
    after = attempt(arguments.with_starts(starts))
    if not after or not all(path in after.values and after.is_informative(path) for path in paths):
        return None
    expectation = Expectation(before, Checking(), Flow())
    differences = expectation.differences(after, lambda _, wanted_wrote: wanted_wrote)
    return None if differences.objections else after.kept(before)


def _poisoned_singly(outcome: Outcome, paths: Iterable[str], attempt: Attempt) -> Outcome:
    paths = list(paths)
    for path in paths if len(paths) > 1 else ():
        outcome = poisoned(outcome, [path], attempt) or outcome
    return outcome
