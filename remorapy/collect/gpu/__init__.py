"""The GPU collector's sources, and which cards are the job's."""
