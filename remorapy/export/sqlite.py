"""An SQLite database: every sample, and the tables of `tables.py`."""

import contextlib
import itertools
import json
import os
import sqlite3
import urllib.parse
from typing import Any

import numpy as np

from remorapy.export.selection import Selection, known_columns
from remorapy.export.tables import Table, tables
from remorapy.messages import Problem, printable
from remorapy.record.node import Array

_SCHEMA = """
PRAGMA page_size = 16384;
PRAGMA journal_mode = OFF;
PRAGMA synchronous = OFF;
CREATE TABLE series (
    id INTEGER PRIMARY KEY, node TEXT, metric TEXT, instance TEXT, unit TEXT, scope TEXT,
    first_reading INTEGER, last_reading INTEGER
);
CREATE INDEX series_by_metric ON series (metric, node);
CREATE TABLE readings (id INTEGER PRIMARY KEY, time_s REAL, span_s REAL, value REAL);
CREATE VIEW samples AS
    SELECT node, metric, instance, time_s, span_s, value, unit, scope
    FROM series CROSS JOIN readings ON readings.id BETWEEN first_reading AND last_reading;
"""
_ROWS_AT_ONCE = 333  # older versions of SQLite take 999 values in a statement


def _insert_readings(database: sqlite3.Connection, rows: Array) -> None:
    """Many rows a statement, and no index to keep: several times faster than row by row."""
    whole = len(rows) - len(rows) % _ROWS_AT_ONCE
    for part, count in ((rows[:whole], _ROWS_AT_ONCE), (rows[whole:], 1)):
        statement = "INSERT INTO readings (time_s, span_s, value) VALUES " + ",".join(
            ["(?,?,?)"] * count
        )
        database.executemany(statement, part.reshape(-1, 3 * count).tolist())


def _write_samples(database: sqlite3.Connection, selection: Selection) -> None:
    last = 0
    for node, all_samples in selection.by_node():
        for samples in all_samples:
            metric = samples.metric
            for instance, column, known in known_columns(samples):
                rows = np.column_stack([samples.time_s, samples.span_s, column])[known]
                _insert_readings(database, rows)
                texts = map(_stored, (node, metric.name, instance, metric.shown_unit, metric.scope))
                database.execute(
                    "INSERT INTO series VALUES (NULL,?,?,?,?,?,?,?)",
                    (*texts, last + 1, last + len(rows)),
                )
                last += len(rows)


def _stored(value: Any) -> Any:
    if isinstance(value, list | tuple | dict):
        return json.dumps(value)
    if isinstance(value, int) and abs(value) >= 1 << 63:
        return float(value)
    if isinstance(value, str) and not value.isprintable():  # it may hold undecodable bytes
        return "\n".join(map(printable, value.split("\n")))
    return value


def _quoted(name: str) -> str:
    return '"' + printable(name).replace('"', '""') + '"'


def _write_table(database: sqlite3.Connection, table: Table) -> None:
    name, columns, rows = _quoted(table[0]), list(table[1]), iter(table[2])
    database.execute(f"CREATE TABLE {name} ({', '.join(map(_quoted, columns))})")
    while batch := list(itertools.islice(rows, 4096)):
        for key in dict.fromkeys(key for row in batch for key in row):
            if key not in columns:
                columns.append(key)
                database.execute(f"ALTER TABLE {name} ADD COLUMN {_quoted(key)}")
        database.executemany(
            f"INSERT INTO {name} VALUES ({','.join('?' * len(columns))})",
            ([_stored(row.get(key)) for key in columns] for row in batch),
        )


def write(selection: Selection, path: str) -> None:
    try:
        # Nobody else knows of the file yet, and a parallel file system may refuse locks.
        uri = f"file:{urllib.parse.quote(os.fsencode(path))}?nolock=1"
        with contextlib.closing(sqlite3.connect(uri, uri=True)) as database:
            database.executescript(_SCHEMA)
            _write_samples(database, selection)
            for table in tables(selection.results):
                _write_table(database, table)
            database.commit()
    except sqlite3.OperationalError as error:
        raise Problem(f"can't write the database: {error}") from error
