"""Lustre: for each mount, the best counters that this user may read."""

import functools
import re
from collections.abc import Callable

from remorapy.collect.collector import Host, Unavailable
from remorapy.collect.filesystem import Counts, FileSystems, declare, label, may_automount
from remorapy.collect.lustre_files import LLITE_KINDS, MDC_KINDS, Estimate, parse_stats

_TOPS = ("proc/fs/lustre", "sys/kernel/debug/lustre")
# A server's own links end in -osc-MDT0000, and so don't match.
_DEVICE = r"(.+?)(?:-(?:OST|MDT)[0-9a-f]{4}-(?:osc|mdc))?-([0-9a-f]{8,16})"
_REMEDY = "let users read /sys/kernel/debug/lustre"

_Readers = dict[str, Callable[[], Counts | None]]  # by path


class Lustre(FileSystems):
    metrics = declare("lustre", "Lustre")

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        files = host.files
        self._folders: list[str] = []
        self._mounts: dict[str, _Readers] = {}
        self._readers: _Readers = {}
        self._sources: dict[str, str] = {}
        self._look()
        if self._mounts:
            return
        if any(label(host, name, mounts) for name, mounts in self._mount_table().items()):
            reason = "Lustre is mounted, but none of its counters can be read"
            raise Unavailable(reason, present=True, remedy=_REMEDY)
        if not (files.exists("sys/fs/lustre") and may_automount(files)):
            raise Unavailable("no Lustre file system is mounted, or all are left out")

    def _mount_table(self) -> dict[str, list[tuple[str, str]]]:
        table: dict[str, list[tuple[str, str]]] = {}
        for mount in self.host.files.mounts():
            _, is_client, folder = mount.device.partition(":/")
            if mount.type == "lustre" and is_client:
                table.setdefault(folder.partition("/")[0], []).append((folder, mount.point))
        return table

    def _look(self) -> None:
        """Choose the sources anew if a mount or a target has come or gone."""
        folders = [
            f"{top}/{layer}/{name}"
            for top in _TOPS
            for layer in ("llite", "osc", "mdc")
            for name in self.host.files.names(f"{top}/{layer}")
        ]
        if folders == self._folders:
            return
        clients: dict[tuple[str, str], dict[str, list[str]]] = {}
        match = re.compile(_DEVICE).fullmatch
        for folder in folders:
            _, layer, name = folder.rsplit("/", 2)
            if found := match(name):
                layers = clients.setdefault(
                    (found[1], found[2]), {"llite": [], "osc": [], "mdc": []}
                )
                layers[layer].append(folder)
        self._folders, self._mounts = folders, {}
        table = self._mount_table()
        for (name, _), layers in clients.items():
            if mount := label(self.host, name, table.get(name, [])):
                source, readers = self._choose(layers)
                if readers:
                    self._sources[mount] = source
                    # An estimate that is under way carries on.
                    readers = {
                        path: self._readers.setdefault(path, r) for path, r in readers.items()
                    }
                    self._mounts.setdefault(mount, {}).update(readers)
        self._tell()

    def _choose(self, layers: dict[str, list[str]]) -> tuple[str, _Readers]:
        """By what can be opened, not by version: vendors backport."""
        files = self.host.files

        def readable(folders: list[str], name: str) -> list[str]:
            """One file speaks for all below the same top: there may be a thousand."""
            for top in _TOPS:
                here = [folder for folder in folders if folder.startswith(top)]
                if any(files.once(f"{folder}/{name}") is not None for folder in here[:3]):
                    return here
            return []

        def stats(folders: list[str], name: str, kinds: tuple[str, ...]) -> _Readers:
            paths = (f"{folder}/{name}" for folder in readable(folders, name))
            return {p: functools.partial(self._stats, p, kinds, name == "stats") for p in paths}

        if llite := stats(layers["llite"], "stats", LLITE_KINDS):
            return "llite", llite
        metadata = stats(layers["mdc"], "md_stats", MDC_KINDS)
        # With Data-on-MDT, small files are read from and written to the metadata targets.
        if osc := stats(layers["osc"], "stats", ()):
            return "osc", osc | stats(layers["mdc"], "stats", ()) | metadata
        if targets := readable(layers["osc"], "rpc_stats"):
            targets += readable(layers["mdc"], "rpc_stats")
            return "estimate", {f: Estimate(files, f).read for f in targets} | metadata
        return "metadata", metadata

    def _stats(self, path: str, kinds: tuple[str, ...], with_bytes: bool) -> Counts | None:
        return parse_stats(self.host.files.once(path), kinds, with_bytes)

    def _tell(self) -> None:
        self.host.note(lustre_sources=dict(self._sources))
        if "metadata" in self._sources.values():
            reason = "only root can read Lustre's byte counters, so only metadata is counted"
            self.shortfall = Unavailable(reason, remedy=_REMEDY)
            self.host.warn("collector lustre", f"on {self.host.name}, {reason}")
        elif "estimate" in self._sources.values():
            reason = "bytes are estimated, as only root can read the exact counters"
            self.shortfall = Unavailable(reason, remedy=_REMEDY)

    def scan(self) -> None:
        self._look()
        for mount, readers in self._mounts.items():
            for path, read in readers.items():
                self.count(mount, path, read())


COLLECTOR = Lustre
