"""A page as one file: its template, with the styles, the scripts and plotly.js inside."""

import contextlib
import importlib.util
import os
from typing import Any

import jinja2

from remorapy import __version__
from remorapy.installation import cache_folder
from remorapy.messages import Problem
from remorapy.record import layout
from remorapy.report.html import packing
from remorapy.report.templating import environment

_LIBRARY_PLACE = "<!--plotly-->"  # in page/base.html.j2
_PIECES = 4  # deflated side by side


def _deflated(path: str) -> str:
    from concurrent.futures import ThreadPoolExecutor

    with open(path, "rb") as file:
        source = memoryview(file.read())
    size = len(source) // _PIECES + 1
    pieces = (source[start : start + size] for start in range(0, len(source), size))
    with ThreadPoolExecutor(_PIECES) as pool:
        return " ".join(pool.map(packing.deflate, pieces)) + "\n"


def _plotly() -> str:
    """Importing the package would take longer than the whole report."""
    package = importlib.util.find_spec("plotly")
    if not package or not package.origin:
        raise Problem("the HTML page needs the Python package plotly; --no-html does without")
    path = f"{os.path.dirname(package.origin)}/package_data/plotly.min.js"
    folder, status = cache_folder(), os.stat(path)
    if not folder:
        return _deflated(path)
    cached = f"{folder}/plotly-{status.st_size}-{status.st_mtime:.0f}"
    with contextlib.suppress(OSError, UnicodeError), open(cached, encoding="ascii") as file:
        if (text := file.read()).endswith("\n"):  # else it was cut short
            return text
    text = _deflated(path)
    with contextlib.suppress(OSError):
        layout.publish(cached, text.encode())
    return text


def render(template: str | jinja2.Template, **values: Any) -> str:
    """`template` extends page/base.html.j2."""
    page = environment().get_template(template).render(version=__version__, **values)
    page = page.encode("ascii", "xmlcharrefreplace").decode()  # then megabytes are copied fast
    return page.replace(_LIBRARY_PLACE, _plotly() if '<div class="plot"' in page else "")


def write_new(page: str, stem: str) -> str:
    """Writes STEM.html, or if that is taken STEM-2.html and so on. Returns the name."""
    for name in layout.alternatives(stem):
        with contextlib.suppress(FileExistsError):
            write(page, path := f"{name}.html")
            break
    return path


def write(page: str, path: str) -> None:
    """Raises FileExistsError rather than replace a file."""
    with open(path, "xb") as file:
        try:
            file.write(page.encode())
            file.flush()
        except OSError:
            os.unlink(path)
            raise
