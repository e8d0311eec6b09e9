"""Sums and stores the records that the `--gpu-trace` shim writes."""
