"""One process a node: runs the collectors and appends their readings to a spool."""
