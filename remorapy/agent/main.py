"""The life of an agent: sample until told to stop, or until the launcher is gone."""

import contextlib
import os
import queue
import signal
import threading
import time
from typing import Any, NoReturn

from remorapy import linux
from remorapy.agent import channel
from remorapy.agent.lanes import STUCK_AFTER_S
from remorapy.agent.sampler import Sampler
from remorapy.collect.processes.job import Reaped
from remorapy.messages import cause
from remorapy.record import layout, schedule
from remorapy.record.run import Run

_SAMPLE_ON_S = 5.0  # after TERM or the launcher's death, unless the job ends sooner
_OUTLIVE_S = 19
_ANSWER_S = 0.5
_OVERSLEPT_S = 1.0
_PARENT_GONE = 16  # a signal that Linux doesn't use; also the seconds that we then have
# `scancel --signal` and `#SBATCH --signal` reach every step, ours too.
_IGNORED: set[int] = {signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2}
_IGNORED |= {signal.SIGXCPU, *range(signal.SIGRTMIN, signal.SIGRTMAX + 1)}


class Agent:
    """Takes messages on stdin and answers on stdout."""

    def __init__(self, name: str, run: Run) -> None:
        self._name = name
        self._run = run
        self._inbox: queue.SimpleQueue[channel.Message] = queue.SimpleQueue()
        self._sending = threading.Lock()
        self._warned: set[str] = set()
        self._terminated = self._orphaned = self._ready = self._too_late = False
        self._sampler = Sampler(name, run, self._warn, lambda *words: self._send("shout", *words))

    def _send(self, *message: Any) -> None:
        with self._sending, contextlib.suppress(OSError):
            for line in channel.encode(self._name, *message):
                os.write(1, line)

    def _warn(self, topic: str, text: str) -> None:
        if topic not in self._warned:
            self._warned.add(topic)
            self._send("warn", topic, text)

    def _announce(self) -> None:
        self._ready = True
        self._send("ready")

    def _listen(self, decoder: channel.Decoder) -> None:
        job = self._sampler.host.job
        with contextlib.suppress(OSError):
            while data := os.read(0, 1 << 16):
                for _, (kind, *fields) in decoder.feed(data):
                    if kind == "clock":
                        job.membership.job_pid = fields[1]
                        self._sampler.set_clock(fields[0])
                    elif kind == "reaped" and job.membership.launcher:
                        job.reaped = Reaped(*fields)
                    elif kind == "shout":
                        self._sampler.hear(*fields)
                    elif kind == "late":
                        self._too_late |= self._name in fields
                    elif kind in ("stop", "reduce", "alive", "done", "terminated"):
                        self._inbox.put([kind, *fields])
        signal.alarm(_OUTLIVE_S)  # its default action ends us, whatever hangs
        self._inbox.put(["orphaned"])

    def _next(self, timeout_s: float | None) -> channel.Message:
        try:
            message = self._inbox.get(timeout=timeout_s)
        except queue.Empty:
            return ["nothing"]
        self._terminated |= message[0] == "terminated"
        self._orphaned |= message[0] == "orphaned"
        return message

    def live(self, decoder: channel.Decoder) -> None:
        signal.signal(signal.SIGTERM, lambda *_: self._inbox.put(["terminated"]))
        self._sampler.start(self._announce)
        threading.Thread(target=self._listen, args=(decoder,), daemon=True).start()
        reason = self._sample()
        self._sampler.stop(reason)
        if self._too_late:
            self._discard()
            return
        if reason == "stopped":
            self._send("stopped")
            if self._serve():
                return
        self._finish_alone(must_ask=reason != "stopped")

    def _discard(self) -> None:
        """We saw nothing of the command, and our samples would pass for those of an idle node."""
        if directory := self._sampler.directory:
            path = layout.node_file(directory, self._name, "spool")
            layout.remove_spool(path, is_in_scratch=directory != self._run.directory)

    def _sample(self) -> str:
        host = self._sampler.host
        give_up_s = None
        awake_s = 0.0
        while give_up_s is None or (time.monotonic() < give_up_s and not host.job.ended()):
            # Look in on the lanes a little after each sample is due.
            now_s = host.elapsed_s() - 2 * STUCK_AFTER_S
            period_s = max(1.0, schedule.period_at(now_s, host.settings.period))
            hurried = give_up_s is not None or not self._ready
            wait_s = 0.1 if hurried else period_s - now_s % period_s
            due_s = time.monotonic() + wait_s
            kind, *fields = self._next(wait_s)
            if time.monotonic() > due_s + _OVERSLEPT_S:
                awake_s = time.monotonic() + _OVERSLEPT_S
            if kind == "stop":
                host.note(ending=fields[0])
                return "stopped"
            if give_up_s is None and (self._terminated or self._orphaned):
                host.note(interrupted_s=host.elapsed_s(), terminated=self._terminated)
                self._send("interrupted")
                give_up_s = time.monotonic() + _SAMPLE_ON_S
                signal.alarm(_OUTLIVE_S)
            if time.monotonic() > awake_s:  # a step that was suspended with us has not hung
                self._sampler.watch()
        host.note(terminated=self._terminated)
        # The job has ended, so a launcher that lives is about to say how.
        while not self._orphaned and (message := self._next(_ANSWER_S))[0] != "nothing":
            if message[0] == "stop":
                host.note(ending=message[1])
                return "stopped"
        return "terminated" if self._terminated else "orphaned"

    def _serve(self) -> bool:
        """Do what the launcher asks. Whether it saw the work through."""
        while not self._orphaned:
            kind, *_ = self._next(None)
            if kind == "done":
                return True
            if kind == "reduce":
                self._reduce()
            if kind == "terminated":
                self._send("interrupted")
                signal.alarm(_OUTLIVE_S)
                if not self._launcher_answers():
                    break
        return False

    def _reduce(self) -> None:
        from remorapy.reduce.node import reduce_node

        digest, published = reduce_node(self._run, self._name, self._run.directory)
        self._send("digest", None if published else digest)

    def _launcher_answers(self) -> bool:
        self._send("ping")
        held = []
        while not self._orphaned and (message := self._next(_ANSWER_S))[0] != "nothing":
            held.append(message)
            if message[0] in ("alive", "done"):
                break
        for message in held:
            self._inbox.put(message)
        return not self._orphaned and bool(held) and held[-1][0] in ("alive", "done")

    def _finish_alone(self, must_ask: bool) -> None:
        """Publish this node's digest, and unless the launcher can be relied on, the report."""
        self._reduce()
        is_gone = not (must_ask and self._launcher_answers())
        # After a scheduler's TERM comes KILL, for which the launcher waits if the job does.
        in_doubt = is_gone or self._run.request.scheduler
        if in_doubt and os.path.exists(f"{self._run.directory}/{layout.RUN}"):
            from remorapy.report.rescue import rescue

            # A forked agent sees its launcher's death; one that is only busy prints the summary.
            is_busy = self._run.launch == "local" and not self._orphaned
            rescue(self._run, to_log=is_gone and not is_busy)


def _never_outlive_parent() -> None:
    """Even if a stuck call keeps the GIL: the handler is alarm(3), given the signal's number."""
    linux.libc.signal(_PARENT_GONE, linux.libc.alarm)
    linux.signal_on_parent_death(_PARENT_GONE)


def main(name: str, run: Run, decoder: channel.Decoder) -> NoReturn:
    signal.set_wakeup_fd(-1)  # in a fork of the launcher, its number may soon be our spool's
    for number in _IGNORED:
        signal.signal(number, signal.SIG_IGN)
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    linux.allow_most_files()
    try:
        os.chdir("/")
        if run.launch != "slurm":  # Slurm ends a step whose srun is gone
            _never_outlive_parent()
        Agent(name, run).live(decoder)
    except Exception as error:  # noqa: BLE001 - the launcher prints it
        os.write(1, b"".join(channel.encode(name, "failed", cause(error)[:200])))
    finally:
        os._exit(0)  # a thread may be stuck in a collector
