"""One module per format of `remorapy export`."""
