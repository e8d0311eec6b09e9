"""The digests of all nodes, seen as one job."""
