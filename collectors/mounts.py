"""Which network file systems are mounted, so that the summary can name those without counters."""

from remorapy.collect.collector import Collector, Host, Readings, Unavailable
from remorapy.collect.filesystem import is_excluded

_TYPES = (
    *("beegfs", "beegfs_nodev", "wekafs", "vastfs", "ceph", "panfs", "pvfs2", "cifs", "smb3"),
    *("fuse.daos", "fuse.glusterfs", "fuse.ceph-fuse", "fuse.quobyte", "lustre", "gpfs", "dvs"),
)


class Mounts(Collector):
    def __init__(self, host: Host) -> None:
        super().__init__(host)
        mounts = {
            mount.point: mount.type
            for mount in host.files.mounts()
            if mount.type in _TYPES and not is_excluded(host, mount.point, mount.device)
        }
        if not mounts:
            raise Unavailable("no parallel file system is mounted")
        host.note(parallel_mounts=mounts)
        self.status = ", ".join(sorted(set(mounts.values())))

    def read(self) -> Readings:
        return {}


COLLECTOR = Mounts
