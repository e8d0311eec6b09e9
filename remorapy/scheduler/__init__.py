"""What the batch system says about the job: its nodes and what it asked for."""
