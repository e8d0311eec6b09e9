"""The launcher's side of all agents: who is up, and what they say."""

import contextlib
import os
import re
import select
import time
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

from remorapy.agent import channel
from remorapy.hosts import expand, fold
from remorapy.launcher.links import Link, Route
from remorapy.messages import cause, say

TICK_S = 0.5  # time-outs are counted in these, so that a suspension doesn't use them up
_FAN_OUT = 64  # connections being opened at once
_NAMES_A_MESSAGE = 32  # a pipe takes a short write whole or not at all


class _Connection:
    def __init__(self, link: Link, route: Route) -> None:
        self.link = link
        self.route = route
        self.decoder = channel.Decoder()
        self.last_words = ""
        self.answered = False
        self.deaths: dict[str, str] = {}  # not yet announced: by node, the cause

    def tell(self, *message: Any) -> None:
        with contextlib.suppress(OSError):  # it is gone or not reading, which shows elsewhere
            os.write(self.link.to_agents, b"".join(channel.encode("launcher", *message)))

    def hear_srun(self, line: str) -> None:
        if died := re.match(r"srun: error: (\S+): tasks? [\d,-]+: (.*)", line):
            with contextlib.suppress(ValueError):
                hosts = set(expand(died[1]))
                nodes = (node for node in self.link.nodes if node.partition("+")[0] in hosts)
                self.deaths |= dict.fromkeys(nodes, died[2])


class Fleet:
    def __init__(self, routes: list[Route]) -> None:
        self.nodes = {node for route in routes for node in route.nodes}
        self.ready: set[str] = set()
        self.lost: set[str] = set()
        self.stopped: set[str] = set()
        self.digests: dict[str, bytes | None] = {}  # None: it is in the output directory
        self.terminated = False  # the scheduler is ending the job, so no new step can start
        self.pids: set[int] = set()
        self.clock: Callable[[], tuple[float, int]] | None = None  # the job's age and PID
        self._waiting = deque(routes)
        self._connections: dict[int, _Connection] = {}
        self._poll = select.poll()
        self._dismissed = self._pinged = False
        self._open_more()

    def _open_more(self) -> None:
        opening = sum(not connection.answered for connection in self._connections.values())
        for _ in range(min(len(self._waiting), _FAN_OUT - opening)):
            self._try(self._waiting.popleft(), "")

    def _try(self, route: Route, failure: str) -> None:
        while route.ways:
            try:
                link = route.ways.pop(0)()
            except OSError as error:
                failure = failure or cause(error)
                continue
            os.set_blocking(link.to_agents, False)
            self.pids.add(link.pid)
            self._connections[link.from_agents] = _Connection(link, route)
            self._poll.register(link.from_agents, select.POLLIN)
            self.lose(set(route.nodes) - set(link.nodes), failure)
            return
        self.lose(set(route.nodes), failure)

    def lose(self, nodes: set[str], why: str) -> None:
        new = nodes - self.lost - self.digests.keys()
        self.lost |= nodes
        if new and not self._dismissed:
            what = "lost the agent on" if new & self.ready else "could not start an agent on"
            say(f"{what} {fold(sorted(new))}{f' ({why})' * bool(why)}", topic="agents")

    def broadcast(self, *message: Any) -> None:
        for connection in self._connections.values():
            connection.tell(*message)

    def give_up_on_late(self) -> None:
        """The command has ended. An agent that is not up yet can't have seen any of it."""
        self._waiting.clear()
        for connection in self._connections.values():
            connection.route.ways.clear()
        self.listen(0)
        for connection in self._connections.values():
            late = [node for node in connection.link.nodes if node not in self.ready]
            for i in range(0, len(late), _NAMES_A_MESSAGE):
                connection.tell("late", *late[i : i + _NAMES_A_MESSAGE])
        self.lose(self.nodes - self.ready, "the command ended first")

    def send_clock(self) -> None:
        if self.clock:
            self.broadcast("clock", *self.clock())

    def listen(self, timeout_s: float | None, other_fd: int | None = None) -> bool:
        """Take what the agents say. Whether `other_fd` is readable."""
        if other_fd is not None:
            self._poll.register(other_fd, select.POLLIN)
        readable = [
            fd for fd, _ in self._poll.poll(None if timeout_s is None else timeout_s * 1000)
        ]
        if other_fd is not None:
            self._poll.unregister(other_fd)
        ready_before = len(self.ready)
        for fd in readable:
            if fd != other_fd:
                self._read(self._connections[fd])
        if len(self.ready) > ready_before:
            self.send_clock()
        if self._pinged:  # one answer serves all who asked
            self._pinged = False
            self.broadcast("alive")
        if self._waiting:
            self._open_more()
        return other_fd in readable

    def _read(self, connection: _Connection) -> None:
        link = connection.link
        if data := os.read(link.from_agents, 1 << 16):
            for node, message in connection.decoder.feed(data):
                self._take(connection, node, message)
            if connection.answered and connection.deaths:  # until then another way may be tried
                self.lose(set(connection.deaths), next(iter(connection.deaths.values())))
                connection.deaths.clear()
            return
        self._poll.unregister(link.from_agents)
        del self._connections[link.from_agents]
        os.close(link.from_agents)
        os.close(link.to_agents)
        if connection.answered or self._dismissed:
            self.lose(set(link.nodes), connection.last_words)
        else:
            self._try(connection.route, connection.last_words)

    def _take(self, connection: _Connection, node: str, message: channel.Message) -> None:
        kind, *fields = message
        connection.answered |= kind != "noise"
        if kind == "ready":
            self.ready.add(node)
        elif kind == "warn":
            say(fields[1], topic=fields[0])
        elif kind == "stopped":
            self.stopped.add(node)
        elif kind == "interrupted":
            self.terminated = True
        elif kind == "digest":
            if node not in self.stopped:
                self.lose({node}, "it was told to terminate")
            self.digests[node] = fields[0]
        elif kind == "shout":
            self.broadcast(kind, *fields)
        elif kind == "ping":
            self._pinged = True
        elif kind == "failed":
            self.lose({node}, fields[0])
        elif kind == "noise":
            connection.last_words = fields[0]
            connection.hear_srun(fields[0])

    def wait_for(
        self,
        answered: Callable[[], Iterable[str]],
        timeout_s: float,
        progress: Callable[[], None] | None = None,
    ) -> None:
        """Until every living agent has `answered`. With `progress`, each answer renews the time."""
        left_s, missing = timeout_s, len(self.nodes)
        while left := len(self.nodes.difference(self.lost, answered())):
            if progress and left < missing:
                left_s, missing = timeout_s, left
                progress()
            if left_s <= 0:
                return
            began_s = time.monotonic()
            self.listen(min(left_s, TICK_S))
            left_s -= min(time.monotonic() - began_s, 2 * TICK_S)

    def dismiss(self, timeout_s: float) -> None:
        """Tell the agents that their work is done, and give them a moment to go."""
        self._dismissed = True
        self._waiting.clear()
        self.broadcast("done")
        deadline_s = time.monotonic() + timeout_s
        while self._connections and time.monotonic() < deadline_s:
            self.listen(max(0.0, deadline_s - time.monotonic()))

    def remaining_pids(self) -> list[int]:
        """Those not yet waited for, which can't have been given to another process."""
        return [c.link.pid for c in self._connections.values() if c.link.pid in self.pids]

    def close(self) -> None:
        """In a process that has handed the agents over to a fork of itself."""
        for connection in self._connections.values():
            os.close(connection.link.from_agents)
            os.close(connection.link.to_agents)
        self._connections.clear()
