"""One module per topic. Its `figures(job)` returns keys of the JSON summary."""
