"""The combinations to try, the command of each, and the resources that it stands for."""

import itertools
import math
import re
from collections.abc import Iterable
from typing import NamedTuple

MAX_COMBINATIONS = 1000
_PROCESSES = "ranks tasks ntasks np procs nprocs processes workers jobs cores cpus"
_RESOURCES = dict.fromkeys(_PROCESSES.split(), "ranks") | {
    name: name for name in ("threads", "nodes", "gpus")
}
_PLACE = re.compile(r"(?<!\$)\{(\w+)\}")


def resource(name: str) -> str | None:
    """What a varied name counts: ranks, threads, nodes, gpus or nothing."""
    return _RESOURCES.get(name.lower())


def label(values: Iterable[tuple[str, str]]) -> str:
    return " ".join(f"{name}={value}" for name, value in values)


class Point(NamedTuple):
    """One combination."""

    values: tuple[tuple[str, str], ...]

    @property
    def label(self) -> str:
        return label(self.values)

    @property
    def counts(self) -> dict[str, int]:
        return {kind: int(value) for name, value in self.values if (kind := resource(name))}

    @property
    def case(self) -> str:
        """Its other values. They may change the work, so only equal ones are compared."""
        return label(pair for pair in self.values if not resource(pair[0])) if self.counts else ""

    @property
    def cores(self) -> int | None:
        counts = self.counts
        if "ranks" in counts or ("threads" in counts and "nodes" not in counts):
            return counts.get("ranks", 1) * counts.get("threads", 1)
        return None

    @property
    def unit(self) -> str | None:
        """The resource that is paid for."""
        counts = self.counts
        if "gpus" in counts:
            return "GPU"
        return "node" if "nodes" in counts else "core" if counts else None

    @property
    def size(self) -> int | None:
        """How many of `unit`."""
        return self.counts.get("gpus") or self.counts.get("nodes") or self.cores

    @property
    def variables(self) -> dict[str, str]:
        threads = self.counts.get("threads")
        return {"OMP_NUM_THREADS": str(threads)} if threads else {}

    def fill(self, command: list[str]) -> list[str]:
        values = dict(self.values)
        return [_PLACE.sub(lambda m: values.get(m[1], m[0]), word) for word in command]


def _axis(text: str) -> tuple[str, list[str]]:
    name, _, listed = (part.strip() for part in text.partition("="))
    values = [value.strip() for value in listed.split(",") if value.strip()]
    if not re.fullmatch(r"[A-Za-z_]\w*", name) or not values:
        raise ValueError(f"--vary {text}: expected NAME=V1,V2... such as ranks=1,2,4")
    if resource(name):
        values = " ".join(values).split()
        if not all(value.isdecimal() and 0 < int(value) <= 10**8 for value in values):
            raise ValueError(f"--vary {text}: expected whole numbers above 0, such as 1,2,4")
        values = [str(count) for count in sorted(map(int, values))]
    return name, list(dict.fromkeys(values))


def combinations(varied: list[str], command: list[str]) -> list[Point]:
    """From the values of --vary. Raises ValueError with what is wrong."""
    axes = [_axis(text) for text in varied]
    places = {name for word in command for name in _PLACE.findall(word)}
    seen: dict[str, str] = {}
    for name, values in axes:
        kind = resource(name) or name
        if kind in seen:
            raise ValueError(f"--vary {seen[kind]} and --vary {name} vary the same thing")
        seen[kind] = name
        if name not in places and kind != "threads" and len(values) > 1:
            raise ValueError(f"--vary {name} changes nothing: the command has no {{{name}}}")
    if (count := math.prod(len(values) for _, values in axes)) > MAX_COMBINATIONS:
        raise ValueError(f"{count} combinations are too many: the most is {MAX_COMBINATIONS}")
    pairs = ([(name, value) for value in values] for name, values in axes)
    return [Point(values) for values in itertools.product(*pairs)]
