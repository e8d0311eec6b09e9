"""An agent started by srun or ssh."""

import os

from remorapy.agent import channel
from remorapy.agent.main import main as agent
from remorapy.record.run import Run


def main(arguments: list[str]) -> int:
    decoder = channel.Decoder()
    data = os.environb.get(channel.PLAN.encode()) or b""
    # Byte by byte, so that what follows the plan stays in the pipe for the agent.
    with open(0, "rb", buffering=0, closefd=False) as stdin:
        while not (messages := list(decoder.feed(data))):
            if not (data := stdin.readline()):
                return 1
    _, (_, run, names) = messages[0]
    name = arguments[0] if arguments else os.environ["SLURMD_NODENAME"]
    return agent(names.get(name, name), Run.from_dict(run), decoder)
