"""GPFS (Storage Scale), where the site lets users run `mmpmon`."""

import contextlib

from remorapy.collect.collector import Host, Unavailable
from remorapy.collect.filesystem import Counts, FileSystems, declare, label
from remorapy.collect.programs import ask

_FIELDS = {
    "read": "_br_",
    "write": "_bw_",
    "reads": "_rdc_",
    "writes": "_wc_",
    "open": "_oc_",
    "close": "_cc_",
    "readdir": "_dir_",
    "inode_update": "_iu_",
}


def parse_answer(text: str) -> dict[tuple[str, str], Counts]:
    """By cluster and file system."""
    found: dict[tuple[str, str], Counts] = {}
    for words in map(str.split, text.splitlines()):
        values = dict(zip(words[1::2], words[2::2], strict=False))
        if words[:1] == ["_fs_io_s_"] and values.get("_rc_") == "0":
            with contextlib.suppress(KeyError, ValueError):
                counts = {name: int(values[key]) for name, key in _FIELDS.items()}
                found[values["_cl_"], values["_fs_"]] = counts
    return found


class Gpfs(FileSystems):
    metrics = declare("gpfs", "GPFS")
    # A process for each reading: one kept open would hold one of the node's five mmpmon slots.
    every_s = 5.0

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        table = self._mount_table()
        if not any(label(host, name, mounts) for name, mounts in table.items()):
            raise Unavailable("no GPFS file system is mounted, or all are left out")
        self._answered = False

    def _mount_table(self) -> dict[str, list[tuple[str, str]]]:
        table: dict[str, list[tuple[str, str]]] = {}
        for mount in self.host.files.mounts():
            if mount.type == "gpfs":
                table.setdefault(mount.device.removeprefix("/dev/"), []).append(("", mount.point))
        return table

    def scan(self) -> None:
        try:
            folder = self.host.files.root + "usr/lpp/mmfs/bin"
            answer = parse_answer(ask(["mmpmon", "-p", "-s"], folder, "fs_io_s\n"))
            if not answer:
                raise Unavailable("mmpmon shows no file system")
        except Unavailable as error:
            if self._answered:
                return  # all slots may be taken for a moment
            remedy = "let users run mmpmon"
            raise Unavailable(str(error), present=True, remedy=remedy) from error
        self._answered = True
        table = self._mount_table()
        for (cluster, name), counts in answer.items():
            if mount := label(self.host, name, table.get(name, [])):
                self.count(mount, f"{cluster} {name}", counts)


COLLECTOR = Gpfs
