"""Start a phase, from inside the job."""

import argparse

from remorapy.marks import mark


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(
        "remorapy mark",
        description="Start a phase, which lasts until the next mark or the job's end. "
        "Outside a monitored job this does nothing.",
    )
    parser.add_argument("name", nargs="+", metavar="NAME", help="several words make one name")
    mark(" ".join(parser.parse_args(arguments).name))
    return 0
