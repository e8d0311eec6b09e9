import os

import pytest

from remorapy import linux
from rigs.cluster import Cluster
from rigs.running import BIN

# Collectors keep their files open until their agent ends, and many tests run them in this process.
linux.allow_most_files()


@pytest.fixture(scope="session")
def _cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(autouse=True)
def _isolated(tmp_path, monkeypatch, _cache):
    """An empty working directory, and nothing of the developer's settings or scheduler."""
    monkeypatch.chdir(tmp_path)
    for name in list(os.environ):
        if name.startswith(("REMORA", "SLURM", "PBS_", "LSB_", "SGE_", "PMI", "PYTHONUNBUF")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("PATH", f"{BIN}:{os.environ['PATH']}")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / ".config"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(_cache))


@pytest.fixture(scope="session")
def _cluster():
    cluster = Cluster()
    yield cluster
    cluster.close()


@pytest.fixture
def cluster(_cluster):
    """Real Slurm: nodes n1 to n3, each with 4 CPUs, 2 GB and two GPU device files."""
    _cluster.fresh_directory()
    yield _cluster
    _cluster.cancel_all()
