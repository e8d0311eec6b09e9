"""The text summary: one screen of 80 columns, from the parts in templates/summary/."""

import os
import shlex
import signal
import textwrap

from remorapy.job.model import Job
from remorapy.job.summary import Summary
from remorapy.messages import printable
from remorapy.record import layout, schedule
from remorapy.report.templating import environment

WIDTH = 78
_LABEL_WIDTH = 28
_BAR_WIDTH = 16


def clip(text: str, width: int) -> str:
    text = printable(text)
    return text if len(text) <= width else text[: width - 3] + "..."


def row(label: str, value: str) -> str:
    """`label : value`, with REMORA's column. A long value continues below itself."""
    head = f" {clip(label, _LABEL_WIDTH):{_LABEL_WIDTH}} : "
    return paragraph(value, head, " " * len(head))


def paragraph(text: str, first: str = " ", rest: str = "   ") -> str:
    wrapper = textwrap.TextWrapper(WIDTH + 2, first, rest, break_on_hyphens=False)
    return wrapper.fill(printable(text))


def bar(fraction: float) -> str:
    return f"[{'|' * round(_BAR_WIDTH * min(1.0, fraction)):{_BAR_WIDTH}}]"


def _clock(seconds: float) -> str:
    """As REMORA prints it."""
    minutes, milliseconds = divmod(round(seconds * 1000), 60_000)
    days, hours = divmod(minutes // 60, 24)
    return f"{days}d {hours}h {minutes % 60:2}m {milliseconds // 1000:2}s {milliseconds % 1000:3}ms"


def outcome(summary: Summary) -> str:
    """How the command ended, in a few words."""
    if summary["signal"]:
        names = {int(known): known.name for known in signal.Signals}
        return f"killed by {names.get(summary['signal']) or 'signal ' + str(summary['signal'])}"
    if summary["exit_code"] is not None:
        return f"exit {summary['exit_code']}"
    return summary["cause"] or ("attached" if summary["attached"] else "no exit recorded")


def _period(job: Job) -> str:
    first_s, last_s = (schedule.period_at(t, job.settings.period) for t in (0, job.elapsed_s))
    span = f"{first_s:g} to {last_s:g}" if first_s != last_s else f"{first_s:g}"
    return f"{span} second{'s' * (span != '1')}"


def render(job: Job, summary: Summary, with_page: bool) -> str:
    page = os.path.join(os.path.basename(job.directory), layout.SUMMARY_HTML)
    template = environment().get_template("summary.txt.j2")
    return template.render(
        job=job,
        s=summary,
        command=shlex.join(summary["command"]),
        outcome=outcome(summary),
        elapsed=_clock(job.elapsed_s),
        period=_period(job),
        page=page if with_page else None,
        width=WIDTH,
        row=row,
        bar=bar,
        clip=clip,
        paragraph=paragraph,
    )
