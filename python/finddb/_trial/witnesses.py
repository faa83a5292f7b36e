"""With no reference, decides which configs to believe."""

import logging
from collections.abc import Callable, Iterable

from .. import _native
from .._space import Config
from .arguments import UntunableError
from .compare import Checking, Expectation, Outcome, is_state

# A side's outputs must be kept to compare with. Beyond this many, each dissenter stands alone.
_MAX_SIDES = 4
_ADVICE = "If right configs may differ, say how with `compare` or `scratch`"


def hold_vote(
    name: str,
    default: Expectation,
    outcomes: Iterable[Outcome],
    expect: Callable[[Outcome], Expectation],
    checking: Checking,
) -> tuple[Expectation, str]:
    """Returns what configs must agree with, and words to add to the failure of one that does not."""
    sides, votes, configs = [default], [0], [default.outcome.config]
    gaps = [False]
    objections: dict[int, str | None] = {}
    disputed: set[str] = set()
    for outcome in outcomes:
        comparison = default.compare(outcome)
        gaps.append(bool(comparison.objections) and default.fills_gaps(outcome, comparison))
        side = 0
        if comparison.objections:
            disputed |= comparison.objections.keys()
            others = enumerate(sides[1:], 1)
            agreeing = (at for at, it in others if not it.compare(outcome).objections)
            side = next(agreeing, _MAX_SIDES + len(votes))
            if side >= _MAX_SIDES > len(sides):
                side = len(sides)
                sides.append(expect(outcome.kept()))
            objections.setdefault(side, comparison.objection)
        votes.append(side)
        configs.append(outcome.config)

    choices = [[f"{name}={value}" for name, value in it.items()] for it in configs]
    ballots = list(zip(votes, choices, gaps, strict=True))
    ruling, witness = _native.vote(ballots, checking.is_vouched_for)
    # A work buffer or a counter differs from config to config, and a fault only on one side.
    results = (it for it in default.outcome.values if not is_state(it))
    is_work = len(set(votes)) > 2 and all(map(is_state, disputed))
    if (
        is_work
        and 2 * votes.count(0) <= len(votes)
        and any(map(default.outcome.is_informative, results))
    ):
        ruling = "left out"
    if ruling == "default":
        return default, ""
    if ruling == "in doubt" and checking.needs_majority:
        raise UntunableError(
            f"no majority of its configs agrees on {sorted(disputed)}. Give a `reference`. {_ADVICE}"
        )
    if ruling == "in doubt":
        return default, f". No majority agrees, so the default config is believed. {_ADVICE}"
    log = logging.getLogger("finddb")
    if ruling == "left out":
        log.warning("%s: its configs differ in %s, which goes unchecked", name, sorted(disputed))
        default.left_out |= disputed
        return default, ""

    def listed(side: int) -> str:
        return "; ".join(_text(it) for it, vote in zip(configs, votes, strict=True) if vote == side)

    most = votes[witness]
    rivals = "most configs" if 2 * votes.count(most) > len(votes) else "other configs"
    message = (
        f"{name}: {rivals} ({listed(most)}) disagree with the default config and its side "
        f"({listed(0)}): {objections[most]}"
    )
    if ruling == "conflict":
        raise _native.NoAnswerError(
            f"{message}. Remove or restrict the wrong ones, or give a `reference`. {_ADVICE}"
        )
    log.warning("%s. The majority is believed", message)
    return sides[most], ""


def _text(config: Config) -> str:
    return ", ".join(f"{name}={value}" for name, value in config.items())
