"""Writes the outputs: the text and JSON summary, the HTML page and remora.h5."""
