"""Says when a metric crosses the value of an `--alert`."""

import math
from collections import Counter
from collections.abc import Mapping
from typing import Any

from remorapy.agent.probe import Probe
from remorapy.agent.watch.meters import Value
from remorapy.collect.collector import Host
from remorapy.record.schedule import period_at
from remorapy.settings.alerts import Rule
from remorapy.units import duration, quantity

MAX_LINES = 100  # for one rule on one node: a value that hovers must not flood the job's log
_PATIENCE_S = 30.0


class Alerts:
    def __init__(self, host: Host, probes: list[Probe], facts: Mapping[str, Any]) -> None:
        self.rules = list(dict.fromkeys(Rule(*fields) for fields in host.settings.alert))
        self._host = host
        self._facts = facts
        self._collectors = {m.name: probe.name for probe in probes for m in probe.kind.metrics}
        self._met: dict[Rule, dict[str, bool]] = {rule: {} for rule in self.rules}  # by instance
        self._crossings: Counter[str] = Counter()

    def check(self, values: list[Value]) -> None:
        """With each reading of a collector, in its thread."""
        host = self._host
        if host.job.membership.job_pid is None:  # the job has not begun
            return
        for rule, met in self._met.items():
            if host.stopping and "<" in rule.comparison:  # the last sample finds the job gone
                continue
            crossed = []
            for value in values:
                if rule.metric != value.metric.name or rule.instance not in ("", value.instance):
                    continue
                was_met = met.setdefault(value.instance, False)
                if not math.isnan(value.now) and rule.is_met(value.now) != was_met:
                    met[value.instance] = not was_met
                    crossed += [value] * (not was_met)
            if crossed:
                self._announce(rule, crossed)

    def _announce(self, rule: Rule, crossed: list[Value]) -> None:
        """Instances that cross together make one alert, which names the furthest."""
        host = self._host
        self._crossings[rule.text] += 1
        count = self._crossings[rule.text]
        if count > MAX_LINES:
            host.note(alerts_unlisted=sum(max(0, n - MAX_LINES) for n in self._crossings.values()))
            return
        metric, instance, value, _ = max(crossed, key=lambda value: abs(value.now - rule.limit))
        shown = quantity(value, metric.shown_unit)
        if instance:
            others = f" and {len(crossed) - 1} more" * (len(crossed) > 1)
            shown += f" ({metric.per} {instance}{others})"
        host.event(
            "alert",
            rule=rule.text,
            metric=metric.name,
            instance=instance,
            value=value,
            unit=metric.shown_unit,
            shown=shown,
        )
        line = f"alert on {host.name} at {duration(host.elapsed_s())}: {rule.text}, now {shown}"
        line += "; further crossings here are only counted" * (count == MAX_LINES)
        host.warn(f"alert {host.name} {count} {rule.text}", line)

    def review(self) -> None:
        """Silence must not be taken for health where a rule has nothing to go by."""
        host = self._host
        patience_s = _PATIENCE_S + 2 * period_at(0, host.settings.period)
        statuses = self._facts.get("collectors", {})
        for rule in (rule for rule, met in self._met.items() if not met):
            collector = self._collectors.get(rule.metric)
            why = statuses.get(collector, "ok") if collector else "its collector is off"
            if why == "ok" and host.elapsed_s() > patience_s:
                why = "there has been no reading"
            if why != "ok":
                host.warn(f"alert {rule.text}", f"can't check {rule.text} on {host.name}: {why}")
