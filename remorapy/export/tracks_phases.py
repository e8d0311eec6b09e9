"""The Perfetto export's tracks of the command, its phases and its alerts."""

import shlex
from collections.abc import Iterator

from remorapy.export.perfetto import Event, Tracks
from remorapy.results import Results


def events(results: Results, tracks: Tracks) -> Iterator[Event]:
    summary = results.summary
    findings = {finding["id"]: finding["message"] for finding in results.findings}
    command = tracks.slice(None, "Command", shlex.join(summary["command"]), 0, summary["elapsed_s"])
    yield command | {"args": results.totals | findings}

    free_s: list[float] = []  # phases that overlap go on different tracks
    spans = [(*span, phase["name"]) for phase in results.phases for span in phase["spans"]]
    for start_s, end_s, name in sorted(spans):
        lane = next((i for i, time_s in enumerate(free_s) if time_s <= start_s), len(free_s))
        free_s[lane : lane + 1] = [end_s]
        yield tracks.slice(None, "Phases" + f" {lane + 1}" * (lane > 0), name, start_s, end_s)

    for alert in summary.get("alerts") or []:
        name, time_s = alert.get("rule") or alert["metric"], alert["time_s"]
        yield tracks.slice(alert["node"], "Alerts", name, time_s, time_s, value=alert["value"])
