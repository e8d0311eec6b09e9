"""What tests and benchmarks are built from: the cluster, a browser, loads and stand-ins."""
