"""Tidy CSV: one row for each reading."""

import itertools

from remorapy.export.selection import Selection, known_columns, number_format
from remorapy.messages import printable

_HEADER = b"node,metric,instance,time_s,span_s,value,unit,scope\n"


def _cell(text: str) -> bytes:
    """A spreadsheet runs a cell that starts like a formula, quoted or not."""
    text = printable(text)
    if text.lstrip().startswith(("=", "+", "-", "@")):
        text = "'" + text
    if any(c in text for c in '",;'):
        text = '"' + text.replace('"', '""') + '"'
    return text.encode()


def _cells(*texts: str) -> bytes:
    return b",".join(map(_cell, texts)).replace(b"%", b"%%")


def write(selection: Selection, path: str | int) -> None:
    with open(path, "wb", closefd=isinstance(path, str)) as file:
        header = _HEADER
        for node, all_samples in selection.by_node():
            file.write(header)
            header, times = b"", {}
            for samples in all_samples:
                metric, form = samples.metric, number_format(samples).encode()
                key = samples.time_s.tobytes(), samples.span_s.tobytes()
                if key not in times:  # the metrics of a collector share them
                    pairs = zip(samples.time_s.tolist(), samples.span_s.tolist(), strict=True)
                    times[key] = [b",%.6f,%.6f," % pair for pair in pairs]
                tail = form + b"," + _cells(metric.shown_unit, metric.scope) + b"\n"
                for instance, column, known in known_columns(samples):
                    # One template for the whole column leaves the loop over its rows to C.
                    head = _cells(node, metric.name, instance)
                    rows = times[key] if known.all() else itertools.compress(times[key], known)
                    template = head + (tail + head).join(rows) + tail
                    file.write(template % tuple(column[known].tolist()))
