"""The options before the job's command, and `--help`."""

import getopt
import importlib
import sys
from typing import Any, NoReturn

from remorapy import __version__
from remorapy.messages import say
from remorapy.settings import DECLARED

_EXAMPLES = """\
remorapy: run a job, monitor its nodes, and learn what to change.

  remorapy srun ./app input.cfg       monitor every node of the job
  remorapy -p 5 mpirun ./app          sample every 5 seconds
  remorapy report 7306879             rebuild the report of a killed job

usage: remorapy [OPTION...] [--] COMMAND [ARG...]
       remorapy SUBCOMMAND [--help] | --version
"""


def _help(subcommands: list[str]) -> str:
    lines = [_EXAMPLES]
    for setting in DECLARED.values():
        if setting.flags:
            negation = "don't " if setting.flags.startswith("--no-") else ""
            lines.append(f"  {setting.flags.replace(' --', ', --'):25}{negation}{setting.help}")
    lines.append("")
    for name in subcommands:
        about = importlib.import_module(f"remorapy.commands.{name}").__doc__ or ""
        lines.append(f"  {name:12}{about.splitlines()[0]}")
    return "\n".join(lines)


def _refuse(reason: str) -> NoReturn:
    say(f"{reason} (see remorapy --help)")
    sys.exit(2)


def parse(arguments: list[str], subcommands: list[str]) -> tuple[dict[str, Any], list[str]]:
    """The settings given as flags, and the command. Options end where the command begins."""
    names, short, long = {}, "h", ["help", "version"]
    for name, setting in DECLARED.items():
        words = setting.flags.split()
        for flag in (word for word in words if word.startswith("-")):
            names[flag] = name
            takes_value = not words[-1].startswith("-")
            if flag.startswith("--"):
                long.append(flag[2:] + "=" * takes_value)
            else:
                short += flag[1] + ":" * takes_value
    try:
        options, command = getopt.getopt(arguments, short, long)
    except getopt.GetoptError as error:
        _refuse(error.msg)

    values: dict[str, Any] = {}
    for flag, text in options:
        if flag not in names:
            print(f"remorapy {__version__}" if flag == "--version" else _help(subcommands))
            sys.exit(0)
        name, setting = names[flag], DECLARED[names[flag]]
        try:
            is_switch = isinstance(setting.default, bool)
            value = not flag.startswith("--no-") if is_switch else setting.parse(text)
        except ValueError as error:
            _refuse(f"{flag} {text}: {error}")
        values[name] = [*values.get(name, []), value] if setting.repeatable else value
    if not command:
        _refuse("no command to run")
    return values, command
