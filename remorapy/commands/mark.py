"""usage: remorapy mark NAME

Start a phase, which lasts until the next mark or the job's end. Several words
make one name. Outside a monitored job this does nothing.
"""

from remorapy.marks import mark


def main(arguments: list[str]) -> int:
    """Whatever the name looks like, it never fails: the script may run under `set -e`."""
    if arguments in (["-h"], ["--help"]):
        print(__doc__, end="")
    else:
        mark(" ".join(arguments[arguments[:1] == ["--"] :]))
    return 0
