"""The ways to start agents: a fork here, srun, or ssh. Each gives a process with two pipes."""

import contextlib
import functools
import os
import signal
import time
from collections.abc import Callable
from typing import NamedTuple

from remorapy.agent import channel
from remorapy.installation import own_command
from remorapy.record import marks
from remorapy.record.run import MARKER, MONITOR, Run
from remorapy.scheduler.allocation import Allocation, is_own_node, own_node
from remorapy.settings import Settings

_LAST_WORDS_S = 0.3
_PEEK = os.WEXITED | os.WNOHANG | os.WNOWAIT


class Link(NamedTuple):
    pid: int
    to_agents: int
    from_agents: int
    nodes: list[str]


class Route(NamedTuple):
    """Ways to reach some nodes. When one fails before any agent is up, the next is tried."""

    nodes: list[str]
    ways: list[Callable[[], Link]]


def _fork(name: str, run: Run) -> Link:
    (its_input, to_agent), (from_agent, its_output) = os.pipe(), os.pipe()
    inbox = []
    if "-marks" not in run.settings["collectors"]:
        with contextlib.suppress(OSError):  # the agent tries again, and says why not
            inbox.append(marks.first_inbox(run.id))
    pid = os.fork()
    if not pid:
        try:
            os.setsid()  # out of reach of the terminal, and of signals to the job's group
            for source, target in ((its_input, 0), (its_output, 1), (its_output, 2)):
                os.dup2(source, target)
            for fd in map(int, os.listdir("/proc/self/fd")):
                if fd > 2 and fd not in inbox:
                    os.closerange(fd, fd + 1)
            os.environ[MARKER] = MONITOR
            from remorapy.agent.main import main

            main(name, run, channel.Decoder())
        finally:
            os._exit(1)
    for fd in (its_input, its_output, *inbox):
        os.close(fd)
    marks.first_inbox.cache_clear()
    return Link(pid, to_agent, from_agent, [name])


def spawn(
    argv: list[str], environment: dict[str, str], nodes: list[str], first: bytes = b""
) -> Link:
    """In a process group of its own: a double Ctrl-C would end an srun."""
    (its_input, to_agents), (from_agents, its_output) = os.pipe(), os.pipe()
    actions = [(os.POSIX_SPAWN_DUP2, its_input, 0)]
    actions += [(os.POSIX_SPAWN_DUP2, its_output, fd) for fd in (1, 2)]
    try:
        os.set_blocking(to_agents, False)
        os.write(to_agents, first)
        pid = os.posix_spawnp(
            argv[0],
            argv,
            environment,
            file_actions=actions,
            setpgroup=0,  # conda's Python lacks setsid here
            setsigmask=(),
            setsigdef=(signal.SIGPIPE,),
        )
    finally:
        os.close(its_input)
        os.close(its_output)
    return Link(pid, to_agents, from_agents, nodes)


def end_sessions(pids: list[int], *signals: int) -> None:
    """End links that have not been waited for, and all that they started here.

    srun, or after a KILL its child, first needs a moment to cancel the step. Where a node is dead,
    it would go on trying for minutes.
    """
    for number in signals:
        running = [pid for pid in pids if not os.waitid(os.P_PID, pid, _PEEK)]
        for pid in running:
            os.kill(pid, number)
        time.sleep(_LAST_WORDS_S * bool(running))
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(pid, signal.SIGKILL)


def _plan(run: Run, renamed: dict[str, str]) -> bytes:
    return b"".join(channel.encode("launcher", "plan", run.to_dict(), renamed))


def _slurm_routes(run: Run, allocation: Allocation) -> list[Route]:
    from remorapy.scheduler.slurm import steps
    from remorapy.scheduler.slurm.nodes import node_names

    routes: list[Route] = []
    for group in allocation.groups:
        names = node_names(group, {node for route in routes for node in route.nodes})
        renamed = {node: name for node, name in names.items() if name != node}
        # srun passes no input on until every node has answered, so the plan goes another way.
        environment = steps.step_environment() | {channel.PLAN: _plan(run, renamed).decode()}
        srun = [*steps.srun(len(names)), "--input=all", *group.options]
        nodes = list(names.values())
        ways: list[Callable[[], Link]] = [
            functools.partial(spawn, srun + options + own_command("_agent"), environment, nodes)
            for options in [*([option] for option in group.gpu_options), []]
        ]
        if "SLURMD_NODENAME" in os.environ and own_node() in nodes:
            ways.append(functools.partial(_fork, own_node(), run))
        routes.append(Route(nodes, ways))
    return routes


def _ssh(node: str, run: Run, settings: Settings) -> Link:
    import shlex

    # A Python from a module may need its libraries. `env` is the same in every login shell.
    libraries = os.environ.get("LD_LIBRARY_PATH")
    remote = ["env", f"{MARKER}={MONITOR}", *[f"LD_LIBRARY_PATH={libraries}"] * bool(libraries)]
    argv = shlex.split(settings.ssh)
    if os.path.basename(argv[0]) == "ssh":
        argv += ["-T", "-x", "-o", "BatchMode=yes", "-o", "ConnectTimeout=30"]
        argv += ["-o", "ServerAliveInterval=60"]
    argv += [node, shlex.join([*remote, *own_command("_agent"), node])]
    return spawn(argv, {**os.environ, MARKER: MONITOR}, [node], _plan(run, {}))


def routes(run: Run, allocation: Allocation, settings: Settings) -> list[Route]:
    if run.launch == "slurm":
        return _slurm_routes(run, allocation)
    nodes = [own_node()] if run.launch == "ranks" else allocation.nodes
    here = next(filter(is_own_node, nodes), None) if run.launch == "ssh" else nodes[0]
    return [
        Route([node], [functools.partial(_fork, node, run)])
        if node == here
        else Route([node], [functools.partial(_ssh, node, run, settings)])
        for node in sorted(nodes, key=lambda node: node != here)
    ]
