"""The command line: a subcommand, or flags followed by the job's command."""

import importlib
import os
import signal
import sys
from typing import Any, NoReturn

from remorapy import commands, installation
from remorapy.launcher.inherited import Inherited
from remorapy.messages import Problem, cause, say
from remorapy.settings import sources


def _run_subcommand(name: str, arguments: list[str], inherited: Inherited) -> NoReturn:
    try:
        module = importlib.import_module(f"remorapy.commands.{name}")
        handover = [inherited] if getattr(module, "STARTS_JOBS", False) else []
        status = module.main(arguments, *handover)
        sys.stdout.flush()
    except BrokenPipeError:  # `remorapy export ... | head`
        os._exit(128 + signal.SIGPIPE)
    except (Problem, OSError) as error:
        say(cause(error))
        status = 1
    sys.exit(status)


def main() -> NoReturn:
    inherited = Inherited.take()
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    # BLAS would start a thread a core when numpy loads. The job gets `inherited`, not this.
    os.environ.update(OPENBLAS_NUM_THREADS="1", HDF5_USE_FILE_LOCKING="FALSE")

    command, subcommands = sys.argv[1:], installation.modules(commands)
    given: dict[str, Any] = {}
    if command and command[0] in subcommands:
        _run_subcommand(command[0], command[1:], inherited)
    if not command or command[0].startswith("-"):
        from remorapy.settings import flags

        given, command = flags.parse_run(command, [n for n in subcommands if n[0] != "_"])

    from remorapy.launcher.run import run

    run(command, sources.load(given), inherited)
