"""One module per source of readings. Each names its class in `COLLECTOR`."""
