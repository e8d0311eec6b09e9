"""Drives Linux perf for `--profile`."""
