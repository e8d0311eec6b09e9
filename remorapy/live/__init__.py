"""`remorapy live`: a running job on a terminal."""
