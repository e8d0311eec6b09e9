"""remorapy: wrap an HPC job, monitor its nodes, and learn what to change."""

__version__ = "0.1.0"
