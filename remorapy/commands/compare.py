"""Compare runs with the first one: did my change help?"""

import argparse
import os

from remorapy.messages import Problem, cause, printable
from remorapy.record import manifest
from remorapy.settings import sources


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser("remorapy compare", description=__doc__)
    parser.add_argument("first", metavar="DIR|JOBID", help="the run before the change")
    parser.add_argument("others", nargs="+", metavar="DIR|JOBID", help="one or more after it")
    where = parser.add_mutually_exclusive_group()
    where.add_argument(
        "-o", "--output", metavar="FILE", help="a new file for the page (remora_compare.html)"
    )
    where.add_argument("--no-html", action="store_true", help="don't write the HTML page")
    options = parser.parse_intermixed_args(arguments)

    from remorapy.job.model import assemble
    from remorapy.report import comparison
    from remorapy.report.html import document, overlay

    wanted = [options.first, *options.others]
    if len(wanted) > len(comparison.LETTERS):
        raise Problem(f"{len(wanted)} runs are too many: the most is {len(comparison.LETTERS)}")
    if options.output and os.path.lexists(options.output):
        raise Problem(f"{options.output} exists: name a new file for the page")
    directories = [manifest.find(name) for name in wanted]
    runs = [
        comparison.compared(letter, assemble(directory, read_only=True))
        for letter, directory in zip(comparison.LETTERS, directories, strict=False)
    ]
    print(overlay.render_text(runs), end="", flush=True)

    if options.output or (sources.load().html and not options.no_html):
        page = overlay.render_page(runs)
        try:
            if path := options.output:
                document.write(page, path)
            else:
                path = document.write_new(page, "remora_compare")
        except OSError as error:
            raise Problem(f"can't write the page: {cause(error)}; -o FILE moves it") from error
        print(f" HTML Report: {printable(path)}")
    return 0
