"""Print an Lmod (or Tcl) module file for this installation."""

import argparse
import os

from remorapy import __version__, installation
from remorapy.messages import Problem


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser("remorapy modulefile", description=__doc__)
    parser.add_argument("--tcl", action="store_true", help="for Tcl Modules instead of Lmod")
    options = parser.parse_args(arguments)
    folder = f"{installation.prefix()}/libexec/remorapy"
    if not os.access(f"{folder}/remorapy", os.X_OK):
        raise Problem(f"{folder}/remorapy is missing; an editable installation has none")

    from remorapy.report.templating import environment

    template = environment().get_template(f"modulefile.{'tcl' if options.tcl else 'lua'}.j2")
    print(template.render(folder=folder, version=__version__), end="")
    return 0
