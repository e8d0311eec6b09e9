"""Try several sizes: how many ranks, threads or GPUs to ask for?"""

import argparse
import os

from remorapy.launcher.inherited import Inherited
from remorapy.messages import Problem
from remorapy.record.run import MARKER
from remorapy.settings import flags, sources

STARTS_JOBS = True
_MAX_REPEATS = 1000
_EXAMPLE = """\
example, inside a job:
  remorapy scale --vary ranks=1,2,4 --vary threads=1,2 -- \\
      srun -n {ranks} -c {threads} ./app

The names ranks, threads, nodes and gpus count resources; threads also sets
OMP_NUM_THREADS. Run the same line again to resume. The options of a single
run, such as --profile, --period and --no-html, work here too."""


def _repeats(text: str) -> int:
    if not text.strip().isdecimal() or not 1 <= int(text) <= _MAX_REPEATS:
        raise argparse.ArgumentTypeError(f"expected 1 to {_MAX_REPEATS}")
    return int(text)


def _share(text: str) -> float:
    try:
        value = float(text.strip().removesuffix("%"))
    except ValueError:
        value = 0.0
    if not 0 < value <= 100:
        raise argparse.ArgumentTypeError("expected a share such as 70% or 0.7")
    return value / 100 if "%" in text or value > 1 else value


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "remorapy scale",
        "%(prog)s --vary NAME=V1,V2... [OPTION...] -- COMMAND [ARG...]",
        __doc__,
        _EXAMPLE,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    about = "put each value in the place of {NAME}; repeatable"
    add("--vary", action="append", required=True, metavar="NAME=V1,V2...", help=about)
    about = "run each combination N times, and take the median"
    add("--repeat", "--repeats", type=_repeats, default=1, metavar="N", help=about)
    about = "the least that is worth paying for (70%%)"
    add("--min-efficiency", type=_share, default=0.7, metavar="SHARE", help=about)
    add("--oversubscribe", action="store_true", help="also run what exceeds the allocation")
    add("--fresh", action="store_true", help="start anew instead of resuming")
    add("-o", "--output", metavar="DIR", help="directory for the results (remora_scale)")
    flags.accept(parser, "output")
    add("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    return parser


def main(arguments: list[str], inherited: Inherited) -> int:
    from remorapy.scaling import capacity, outputs, plan, runner, study

    parser = _parser()
    given = parser.parse_args(arguments)
    command = given.command[given.command[:1] == ["--"] :]
    if not command:
        parser.error("no command to run")
    try:
        points = plan.combinations(given.vary, command)
    except ValueError as error:
        parser.error(str(error))
    chosen = sources.load(flags.parse(given.flags)[0])
    if chosen.disable or os.environ.get(MARKER):
        reason = "REMORA_DISABLE is set" if chosen.disable else "it runs inside another remorapy"
        raise Problem(f"scale can't measure its runs: {reason}")

    room = capacity.discover(chosen, command)
    too_large = {} if given.oversubscribe else {p: why for p in points if (why := room.exceeded(p))}
    identity = study.identity(command, points[0], chosen)
    current = study.take(os.path.abspath(given.output or "remora_scale"), identity, given.fresh)
    report = outputs.Report(current, command, points, too_large, given.min_efficiency, chosen.html)
    series = runner.Runner(current, command, given.flags, inherited)
    series.run(points, too_large, given.repeat, after_each=report.write)
    print(report.write(), end="")
    if series.stopped_by:
        return 128 + series.stopped_by
    return 0 if any(current.good(point) for point in points) else 1
