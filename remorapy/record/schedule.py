"""When samples are due. All nodes sample at the same times since the job began."""

import math

EARLY_PERIOD_S = 1.0
LATE_PERIOD_S = 10.0
EARLY_UNTIL_S = 600.0


def period_at(elapsed_s: float, period_s: float | None) -> float:
    return period_s or (EARLY_PERIOD_S if elapsed_s < EARLY_UNTIL_S else LATE_PERIOD_S)


def next_due_s(last_s: float, period_s: float | None) -> float:
    """The first time on the schedule that is well after `last_s`. Missed ones are not made up."""
    step_s = period_at(last_s, period_s)
    return max(1, math.floor(last_s / step_s + 1.5)) * step_s
