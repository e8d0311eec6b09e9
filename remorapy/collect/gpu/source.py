"""What the GPU collector needs from a vendor's driver."""

from collections.abc import Sequence
from typing import Any, Protocol

# One GPU's readings, by the metric's name without "gpu." and in its unit. NaN is unknown.
Values = dict[str, float]
PRESUMED = "presumed"  # among a source's profiling values: true if they were not measured


class Card(Protocol):
    """A GPU, or a MIG instance of one."""

    instance: str  # its name in the series
    index: int  # its number in CUDA_VISIBLE_DEVICES and the like
    uuid: str
    facts: dict[str, Any]  # for the record; may change while the job runs

    def processes(self) -> dict[int, float] | None:
        """The memory of each process on it, by PID. None if the driver won't tell."""


class Source(Protocol):
    variables: tuple[str, ...]  # those that list the job's GPUs; the first that is set counts
    confined: bool  # the node has further GPUs, which we may not open

    @property
    def cards(self) -> Sequence[Card]:
        """Those that we may open."""

    def read(self, cards: list[Any]) -> list[Values]:
        """For some of `cards`, in their order."""

    def close(self) -> None: ...
