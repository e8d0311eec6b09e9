"""Starts one MPI rank a node to reduce the spools, and takes the digests from rank 0."""

import os
import select
import shlex
import shutil
import signal
import sys
import time
from collections.abc import Callable

from remorapy import hosts
from remorapy.agent import channel
from remorapy.installation import own_command
from remorapy.launcher.links import end_sessions, spawn
from remorapy.record.run import MARKER, MONITOR, Run
from remorapy.scheduler.slurm import steps
from remorapy.settings import Settings

_START_S = 4.0
_START_S_PER_NODE = 0.005
_EXIT_S = 0.5


class Failed(Exception):
    pass


def _converse(
    argv: list[str],
    environment: dict[str, str],
    timeouts_s: tuple[float, float],
    progress: Callable[[], None],
) -> dict[str, list[channel.Message]]:
    """Run a command until it says "finished". The timeouts: to its first message, and between."""
    link = spawn(argv, environment, [])
    os.close(link.to_agents)
    decoder, poll = channel.Decoder(), select.poll()
    poll.register(link.from_agents, select.POLLIN)
    heard: dict[str, list[channel.Message]] = {}
    deadline_s = time.monotonic() + timeouts_s[0]
    while (left_s := deadline_s - time.monotonic()) > 0 and poll.poll(left_s * 1000):
        if not (data := os.read(link.from_agents, 1 << 16)):
            failure = heard.get("noise", [["it ended without a result"]])[0][0]
            break
        for _, (kind, *fields) in decoder.feed(data):
            heard.setdefault(kind, []).append(fields)
            if kind != "noise":
                # The result is what counts. Some libraries hang in MPI_Finalize.
                deadline_s = time.monotonic() + (_EXIT_S if kind == "finished" else timeouts_s[1])
                progress()
    else:
        failure = "it hangs"
        end_sessions([link.pid], signal.SIGTERM, signal.SIGKILL)  # on TERM, it ends its ranks
    if "finished" not in heard:
        raise Failed(failure)
    return heard


def library(environment: dict[str, str], timeout_s: float) -> str:
    """What the MPI that mpi4py loads says of itself."""
    heard = _converse(own_command("_gather"), environment, (timeout_s, timeout_s), lambda: None)
    return str(heard["finished"][0][0])


def _launch_command(run: Run, vendor: str, nodes: list[str]) -> list[str]:
    is_open_mpi = "Open MPI" in vendor
    if run.launch == "slurm":
        if "SLURM_HET_SIZE" in os.environ:
            raise Failed("the job is heterogeneous")
        mpi = "pmix" if is_open_mpi else "cray_shasta" if "CRAY" in vendor.upper() else "pmi2"
        return [*steps.srun(len(nodes), mpi), "--input=none"]
    # An MPI installed beside us is the one that mpi4py loads.
    mpiexec = shutil.which("mpiexec", path=f"{sys.prefix}/bin") or "mpiexec"
    if is_open_mpi:
        placing = ["--host", ",".join(nodes), "--map-by", "node", "--bind-to", "none"]
    else:
        placing = ["-hosts", ",".join(nodes), "-ppn", "1"]
    return [mpiexec, "-n", str(len(nodes)), *placing, "-wdir", "/"]


def gather(
    run: Run, settings: Settings, nodes: list[str], progress: Callable[[], None]
) -> tuple[dict[str, bytes], str | None]:
    """Every node's digest, or none and the reason."""
    environment = steps.step_environment() if run.launch == "slurm" else dict(os.environ)
    environment[MARKER] = MONITOR
    start_s = min(_START_S + _START_S_PER_NODE * len(nodes), settings.finish_timeout / 2)
    timeouts_s = start_s, settings.finish_timeout / 2
    try:
        if settings.mpi_launch == "off":
            raise Failed("it is turned off")
        if settings.mpi_launch == "auto":
            launch = _launch_command(run, library(environment, start_s), nodes)
            progress()
        else:
            words = shlex.split(settings.mpi_launch)
            launch = [
                word.replace("{nodes}", str(len(nodes))).replace("{hosts}", ",".join(nodes))
                for word in words
            ]
        places = {"tmpdir": settings.tmpdir}
        brief = run._replace(command=[], settings=places, log=None).to_dict()
        plan = b"".join(channel.encode("launcher", brief, hosts.fold(nodes))).hex()
        heard = _converse(
            [*launch, *own_command("_gather"), plan], environment, timeouts_s, progress
        )
    except (Failed, OSError, ValueError) as error:
        return {}, str(error)
    digests = {node: digest for node, digest in heard.get("digest", [])}  # noqa: C416
    return (digests, None) if sorted(digests) == nodes else ({}, "some nodes sent no digest")
