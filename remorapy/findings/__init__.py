"""Rules that turn a job's figures into advice."""
