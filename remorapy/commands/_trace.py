"""The worker that a node's `gpu_trace` collector starts."""

import os
import signal


def main(arguments: list[str]) -> int:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # at a time limit; it ends with its agent
    from remorapy.collect.trace.worker import work

    work(arguments[0], arguments[1], int(arguments[2]))
    os._exit(0)
