"""Starts what acts on the readings while the job runs, as far as the settings ask for it."""

from collections.abc import Callable, Mapping
from typing import Any

from remorapy.agent.lanes import Lane, Step
from remorapy.agent.probe import Probe
from remorapy.agent.watch.alerts import Alerts
from remorapy.agent.watch.guard import Guard
from remorapy.agent.watch.meters import Meter
from remorapy.agent.watch.monitor import METRICS, Monitor
from remorapy.collect.collector import Host
from remorapy.messages import cause

_LATE_S = 0.2  # by then the collectors have mostly answered


def _contained(host: Host, name: str, work: Callable[..., None]) -> Callable[..., None]:
    def run(*arguments: Any) -> None:
        try:
            work(*arguments)
        except Exception as error:  # noqa: BLE001 - sampling goes on, whatever this raises
            host.warn(name, f"{name} failed on {host.name}: {cause(error)}")

    return run


def start(
    host: Host, probes: list[Probe], facts: Mapping[str, Any], shout: Callable[..., None]
) -> tuple[Guard | None, list[Lane]]:
    settings = host.settings
    alerts = Alerts(host, probes, facts)
    wanted = {rule.metric for rule in alerts.rules}
    work: dict[str, Callable[[], None]] = {"checking alerts": alerts.review} if wanted else {}
    meters: list[Meter] = []
    if settings.mode == "MONITOR":
        wanted |= set(METRICS)
        work["writing monitor.txt"] = Monitor(host, meters).append
    if settings.prometheus:
        from remorapy.agent.watch.prometheus import Textfile

        work["--prometheus"] = Textfile(host, settings.prometheus, meters, facts).update
    for probe in probes:
        names = {m.name for m in probe.kind.metrics if settings.prometheus or m.name in wanted}
        if names:
            meters.append(Meter(host, names, alerts.check))
            probe.listeners.append(_contained(host, "checking readings", meters[-1].take))

    guard = Guard(host, shout) if settings.min_free else None
    if guard:
        guard.start(_contained(host, "the memory guard", guard.run))
        if host.run.launch == "ranks" and host.run.node_count > 1:
            work["the memory guard's file"] = guard.exchange_by_file
    late_s = min(_LATE_S, (settings.period or 1.0) / 2)
    steps = [Step(name, _contained(host, name, run)) for name, run in work.items()]
    return guard, [Lane(host, [step], late_s=late_s) for step in steps]
