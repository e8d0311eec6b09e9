"""What acts on the readings while the job runs. A default run imports none of it."""
