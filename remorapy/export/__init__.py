"""One module per format, each with `write(selection, path)`.

A file `tables_TOPIC.py` here adds tables to the SQLite export, and `tracks_TOPIC.py` tracks to the
Perfetto one: see `tables_summary.py` and `tracks_phases.py`.
"""
