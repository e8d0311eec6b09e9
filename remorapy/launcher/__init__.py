"""Runs the job as if unwrapped, and starts and stops the agents."""
