"""`--gpu-trace`: makes the place for the job's records, and notes what a worker makes of them."""

import os
import threading

from remorapy.collect.collector import Collector, Host, Readings, Unavailable
from remorapy.messages import Problem
from remorapy.record import layout
from remorapy.record.phases import EVENT

_LAST_WORDS_S = 1.7  # an agent gives its last sample 2 s


def _cupti() -> str:
    from remorapy.shims.gpu_trace import find_cupti

    try:
        return find_cupti(os.environ)[0]
    except Problem as problem:
        raise Unavailable(str(problem)) from problem


class GpuTrace(Collector):
    def __init__(self, host: Host) -> None:
        import subprocess

        from remorapy.installation import own_command

        super().__init__(host)
        if not host.run.command:  # `remorapy doctor`; a job has its library already
            self.status = f"with {_cupti()}"
        self._inbox = host.make_inbox("trace")
        store = layout.node_file(host.run.directory, host.name, "trace")
        self._worker = subprocess.Popen(
            [*own_command("_trace"), self._inbox, store, str(host.run.node_count)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            bufsize=0,
        )
        self._is_final = False
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()

    def _listen(self) -> None:
        import msgpack

        for marks, fact in msgpack.Unpacker(self._worker.stdout):
            for action, name, at_s, value_s in marks:
                self.host.event(EVENT, action=action, name=name, at_s=at_s, value_s=value_s)
            if fact:
                self.host.note(gpu_trace=fact)
                self._is_final = fact["final"]

    def read(self) -> Readings:
        assert self._worker.stdin
        assert self._worker.stderr
        if self.host.stopping:
            self._worker.stdin.close()
            self._listener.join(_LAST_WORDS_S)
        if self._is_final or (self._listener.is_alive() and not self.host.stopping):
            return {}
        self.close()
        lines = self._worker.stderr.read().decode(errors="replace").splitlines()
        why = lines[-1] if lines else "it was too slow" if self.host.stopping else "it was killed"
        raise Unavailable(f"the trace's worker did not finish: {why}", present=True)

    def close(self) -> None:
        import shutil

        self._worker.kill()
        shutil.rmtree(self._inbox, ignore_errors=True)


COLLECTOR = GpuTrace
