"""The declaration of a metric. Rates, wraps, storage, export and a chart follow from it."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

Kind = Literal["counter", "gauge"]
Scope = Literal["job", "node"]
_PER_SECOND = {"B": "B/s", "J": "W", "s": "ratio", "count": "1/s"}


class Metric(NamedTuple):
    name: str  # "topic.what"
    unit: str  # after scaling: B, s, J, W, Hz, C, ratio (0 to 1), count, or one of these per second
    kind: Kind
    scope: Scope  # the job's own, or everything on the node
    title: str
    about: str = ""  # one line on how to read its chart
    scale: float = 1.0  # raw reading x scale = unit
    per: str = ""  # what its instances are: "core", "GPU", "file system"
    combine: Literal["sum", "mean", "max"] = "sum"  # how instances make one line
    chart: bool = True
    rate_unit: str = ""  # a counter's unit per second, where the usual one misleads: "cores"
    max_rate: float = 0.0  # a counter that rises faster (unit per second) has glitched; 0: no limit
    from_zero: bool = False  # a counter that was 0 when the job began, even if read later
    bursts: bool = False  # keep enough detail to find the peak of its sum over nodes
    dcgm_id: int = 0
    dcgm_name: str = ""

    @property
    def shown_unit(self) -> str:
        """The unit of its series: a gauge's own, or a counter's per second."""
        if self.kind == "gauge":
            return self.unit
        return self.rate_unit or _PER_SECOND.get(self.unit, f"{self.unit}/s")


def family(topic: str, unit: str, kind: Kind, scope: Scope, **shared: Any) -> Callable[..., Metric]:
    """Declares metrics that are alike. One without a line on how to read it gets no chart."""

    def declare(name: str, title: str, about: str = "", **own: Any) -> Metric:
        fields: dict[str, Any] = {"chart": bool(about)} | shared | own
        return Metric(f"{topic}.{name}", unit, kind, scope, title, about, **fields)

    return declare
