"""Makes numbers small enough for the page. templates/page/packed.js is the other half."""

import base64
import json
import math
import zlib
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from markupsafe import Markup

from remorapy.record.node import Array


def deflate(data: bytes | memoryview) -> str:
    return base64.b64encode(zlib.compress(data, 1)).decode()


def pack(rows: Array, fine: bool = True) -> dict[str, Any]:
    """Each row's least and greatest value, and between them one or two bytes a value.

    The steps are finest near the least value, so that a trickle beside a burst is not lost.
    """
    least, most = np.fmin.reduce(rows, axis=1), np.fmax.reduce(rows, axis=1)
    unknown = 0xFFFF if fine else 0xFF
    share = (rows - least[:, None]) / np.where(most > least, most - least, 1)[:, None]
    steps = np.nan_to_num(np.rint(np.sqrt(share) * (unknown - 1)), nan=unknown)
    data = np.r_[least, most].astype("<f4").tobytes()
    data += steps.astype("<u2" if fine else "u1").tobytes()
    return {"rows": len(rows), "fine": fine, "data": deflate(data)}


def merged_means(rows: Array, edges_s: Array, factor: int) -> Array:
    """Each `factor` bins as one, weighted by time."""
    if factor == 1:
        return rows
    starts = np.arange(0, rows.shape[1], factor)
    weights = np.diff(edges_s) * ~np.isnan(rows)
    known_s = np.add.reduceat(weights, starts, axis=1)
    sums = np.add.reduceat(np.nan_to_num(rows) * weights, starts, axis=1)
    return np.asarray(sums / np.where(known_s > 0, known_s, np.nan))


def merged_extremes(pick: np.ufunc, rows: Array, factor: int) -> Array:
    return np.asarray(pick.reduceat(rows, np.arange(0, rows.shape[1], factor), axis=1))


def _plain(value: Any) -> Any:
    if isinstance(value, float):
        return float(f"{value:.7g}") if math.isfinite(value) else None
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return _plain(value.tolist()) if isinstance(value, np.ndarray | np.generic) else value


def embed(value: Any) -> Markup:
    """JSON in an element that no text can end."""
    text = json.dumps(_plain(value), separators=(",", ":")).replace("<", "\\u003c")
    return Markup(f'<script type="application/json">{text}</script>')


def columns(rows: Iterable[dict[str, Any]], wanted: Iterable[Sequence[str]]) -> list[Any]:
    """A table for the page, from (key, heading, unit) triples. Empty columns are left out."""
    rows = list(rows)
    found = (
        {"heading": heading, "unit": unit, "values": [row.get(key) for row in rows]}
        for key, heading, unit in wanted
    )
    return [column for column in found if any(v not in (None, "") for v in column["values"])]
