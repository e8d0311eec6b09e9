"""(Re)build the summary and the plots, also after a crash."""

import argparse

from remorapy.messages import say
from remorapy.record import manifest
from remorapy.settings import sources


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser("remorapy report", description=__doc__)
    parser.add_argument("run", nargs="?", metavar="DIR|JOBID", help="default: the newest here")
    parser.add_argument("--no-html", action="store_true", help="don't write the HTML page")
    options = parser.parse_args(arguments)
    directory = manifest.find(options.run)

    from remorapy.report import build

    try:
        screen = build.build(directory, html=sources.load().html and not options.no_html)
    except OSError as error:
        if error.errno not in build.WRITE_ERRORS:
            raise
        print(build.unsaved_summary(directory), end="")
        say(f"can't write to {directory}: {error.strerror}")
        return 1
    print(screen, end="")
    return 0
