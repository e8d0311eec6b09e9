"""Tell what can be collected here, and why not the rest."""

import argparse
import functools
import os
import sys
import textwrap

from remorapy import __version__, settings
from remorapy.collect import catalog
from remorapy.doctor import checks
from remorapy.doctor.checks import Verdict
from remorapy.doctor.isolation import run_all
from remorapy.messages import Problem, printable
from remorapy.settings import Settings, sources

_WIDTH = 80


def _print(name: str, verdict: Verdict) -> None:
    head = f"  {printable(name):12} {verdict.state:7}"
    lines = [(head, verdict.detail)]
    lines += [(" " * len(head), f"An administrator could {verdict.remedy}.")] * bool(verdict.remedy)
    for first, text in lines:
        wrapper = textwrap.TextWrapper(
            _WIDTH, first, " " * len(head), break_long_words=False, break_on_hyphens=False
        )
        print(wrapper.fill(printable(text)) or first.rstrip())


def _print_config(chosen: Settings) -> None:
    print("\nConfig files (a later one wins)")
    for path in sources.config_paths():
        state = "absent" if not os.path.exists(path) else "found"
        print(f"  {state:7}{printable(path)}")
    changed = {n: v for n, v in vars(chosen).items() if v != settings.DECLARED[n].default}
    if changed:
        print("\nSettings that differ from the defaults")
    for name, value in changed.items():
        print(printable(f"  {name} = {value}"))


def main(arguments: list[str]) -> int:
    sysroot = settings.DECLARED["sysroot"]
    parser = argparse.ArgumentParser("remorapy doctor", description=__doc__)
    parser.add_argument("--sysroot", metavar="DIR", help=sysroot.help)
    folder = parser.parse_args(arguments).sysroot
    try:
        chosen = sources.load({} if folder is None else {"sysroot": sysroot.parse(folder)})
    except ValueError as error:
        raise Problem(f"--sysroot {folder}: {error}") from error
    collectors = {
        name: functools.partial(checks.collector, name, chosen) for name in catalog.available()
    }
    others = {
        "Scheduler": functools.partial(checks.scheduler, chosen),
        "MPI": functools.partial(checks.mpi, chosen),
    }
    verdicts = run_all({**collectors, **others})
    print(f"remorapy {__version__} on {os.uname().nodename}, Python {sys.version.split()[0]}")
    for title, names in (("Collectors", collectors), ("Reaching other nodes", others)):
        print(f"\n{title}")
        for name in names:
            _print(name, verdicts[name])
    _print_config(chosen)
    return 0
