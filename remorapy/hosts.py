"""Lists of hosts, as people and schedulers write them."""

import re
from collections.abc import Iterable

MAX_HOSTS = 100_000
_MAX_FILE_BYTES = 64 << 20
_HOST = r"\w[\w.@-]*"  # never an option of ssh


def expand(pattern: str) -> list[str]:
    """ "c[101-104]" as its names."""
    if re.fullmatch(_HOST, pattern):
        return [pattern]
    from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet, NodeSetException

    spans = re.findall(r"(\d{1,30})-(\d{1,30})(?=[\d,/-]*\])", pattern)
    if sum(int(last) - int(first) for first, last in spans) > MAX_HOSTS:
        raise ValueError(f"more than {MAX_HOSTS} hosts")
    try:
        nodes = NodeSet(pattern, resolver=RESOLVER_NOGROUP)
    except NodeSetException as error:
        raise ValueError(f"{pattern} is not a list of hosts: {error}") from error
    if len(nodes) > MAX_HOSTS:
        raise ValueError(f"more than {MAX_HOSTS} hosts")
    names = list(nodes)
    if wrong := [name for name in names if not re.fullmatch(_HOST, name)]:
        raise ValueError(f"{wrong[0]} is not a host name")
    return names


def fold(names: Iterable[str]) -> str:
    """The reverse of `expand`."""
    names = list(names)
    if len(names) < 2 or not all(re.fullmatch(_HOST, name) for name in names):
        return ",".join(names)
    from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet

    return str(NodeSet.fromlist(names, resolver=RESOLVER_NOGROUP))


def _distinct(words: Iterable[str]) -> list[str]:
    hosts: dict[str, str] = {}
    for word in dict.fromkeys(words):
        for host in expand(word.partition(":")[0]):
            hosts.setdefault(host.lower(), host)
        if len(hosts) > MAX_HOSTS:
            raise ValueError(f"more than {MAX_HOSTS} hosts")
    if not hosts:
        raise ValueError("it names no host")
    return list(hosts.values())


def _words(text: str) -> list[str]:
    return re.findall(r"(?:\[[^\]]*\]|[^\s,;\"'])+", text)


def parse_hosts(text: str) -> list[str]:
    """ "n1,n2:4 n[3-4]": each host once, in order."""
    return _distinct(_words(text))


def read_hostfile(path: str) -> list[str]:
    """One host a line, followed by anything: "n1 slots=4", "n1:4", or SGE's four columns."""
    try:
        with open(path, encoding="utf-8-sig") as file:
            text = file.read(_MAX_FILE_BYTES + 1)
    except OSError as error:
        raise ValueError(error.strerror) from error
    except UnicodeError as error:
        raise ValueError("it is not UTF-8 text") from error
    if len(text) > _MAX_FILE_BYTES:
        raise ValueError("it is larger than 64 MiB")
    words = []
    for line in dict.fromkeys(text.splitlines()):
        for word in _words(re.sub(r"\s*=\s*", "=", line.partition("#")[0])):
            if word.isdigit() or "=" in word or word.startswith(":"):
                break
            words.append(word)
    return _distinct(words)
