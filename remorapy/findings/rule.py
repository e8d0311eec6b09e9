"""What a rule is, and the one table of all thresholds.

A rule is a pure function of a `Case`. Its keyword-only arguments are its thresholds:

    @rule("too-hot", hides=["low-cpu-efficiency"])
    def too_hot(case: Case, *, hot_celsius: float = 95) -> Finding | None: ...
"""

from collections.abc import Callable, Iterable
from typing import Literal, NamedTuple, TypeVar

Severity = Literal["critical", "warning", "note"]
SEVERITIES: tuple[Severity, ...] = ("critical", "warning", "note")
MIB, GIB = 1 << 20, 1 << 30


class Finding(NamedTuple):
    severity: Severity
    message: str  # the evidence, in numbers
    advice: str  # what to change
    metric: str | None = None  # the series whose chart shows it


class Rule(NamedTuple):
    check: Callable[..., Finding | None]
    thresholds: tuple[str, ...]
    hides: tuple[str, ...]
    needs_samples: bool


RULES: dict[str, Rule] = {}
THRESHOLDS: dict[str, float] = {"min_samples": 20}

_Check = TypeVar("_Check", bound=Callable[..., Finding | None])


def rule(
    name: str, hides: Iterable[str] = (), needs_samples: bool = True
) -> Callable[[_Check], _Check]:
    """`hides` names its symptoms. Only a rule about an event can do without `min_samples`."""

    def register(check: _Check) -> _Check:
        defaults = check.__kwdefaults__ or {}
        if taken := [key for key in defaults if key in THRESHOLDS] + [name] * (name in RULES):
            raise ValueError(f"{taken[0]} is declared twice")
        THRESHOLDS.update(defaults)
        RULES[name] = Rule(check, tuple(defaults), tuple(hides), needs_samples)
        return check

    return register
