"""The flags before the job's command, and `--help`."""

import getopt
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from remorapy import __version__
from remorapy.messages import say
from remorapy.settings import DECLARED, Setting

if TYPE_CHECKING:
    from argparse import ArgumentParser

_HELP = """\
Run a job, monitor its nodes, and learn what to change:
  remorapy srun ./app input.cfg     monitor every node of the job
  remorapy -p 5 mpirun ./app        sample every 5 seconds
  remorapy report 7306879           rebuild the report of a killed job

remorapy [OPTION...] [--] COMMAND [ARG...]
{options}
remorapy --version | SUBCOMMAND [--help]
  {subcommands}"""


def _names(setting: Setting) -> list[str]:
    return [word for word in setting.flags.split() if word.startswith("-")]


def _is_switch(setting: Setting) -> bool:
    return isinstance(setting.default, bool)


def _help(subcommands: Sequence[str]) -> str:
    lines = []
    for setting in filter(_names, DECLARED.values()):
        negation = "don't " if setting.flags.startswith("--no-") else ""
        lines.append(f"  {setting.flags.replace(' --', ', --'):25}{negation}{setting.help}")
    return _HELP.format(options="\n".join(lines), subcommands=", ".join(subcommands))


def _refuse(reason: str) -> NoReturn:
    say(f"{reason} (see remorapy --help)")
    sys.exit(2)


def parse(
    arguments: list[str], subcommands: Sequence[str] = ()
) -> tuple[dict[str, Any], list[str]]:
    """The settings given as flags, and the command. Flags end where the command begins."""
    names, short, long = {}, "h", ["help", "version"]
    for name, setting in DECLARED.items():
        for flag in _names(setting):
            names[flag] = name
            if flag.startswith("--"):
                long.append(flag[2:] + "=" * (not _is_switch(setting)))
            else:
                short += flag[1] + ":" * (not _is_switch(setting))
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
            value = not flag.startswith("--no-") if _is_switch(setting) else setting.parse(text)
        except ValueError as error:
            _refuse(f"{flag} {text}: {error}")
        values[name] = [*values.get(name, []), value] if setting.repeatable else value
    return values, command


def parse_run(arguments: list[str], subcommands: Sequence[str]) -> tuple[dict[str, Any], list[str]]:
    values, command = parse(arguments, subcommands)
    if not command:
        _refuse("no command to run")
    if command[0] in subcommands and "--" not in arguments[: -len(command)]:
        import shutil

        if not shutil.which(command[0]):
            _refuse(f"the options of {command[0]} go after it: remorapy {command[0]} OPTION...")
    return values, command


def accept(parser: "ArgumentParser", *but: str) -> None:
    """Have a subcommand take the flags of a run too, and keep them in `flags` for `parse`."""
    from argparse import SUPPRESS

    parser.set_defaults(flags=[])
    for name, setting in DECLARED.items():
        if (flags := _names(setting)) and name not in but:
            how: dict[str, Any] = {"action": "append", "type": f"{flags[-1]}={{}}".format}
            if _is_switch(setting):
                how = {"action": "append_const", "const": flags[0]}
            parser.add_argument(*flags, dest="flags", help=SUPPRESS, **how)
