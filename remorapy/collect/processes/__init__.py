"""The job's processes on a node: which they are, and what they use."""
