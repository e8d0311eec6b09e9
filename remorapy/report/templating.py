"""The Jinja2 environment of all templates. Those named *.html.j2 escape what they are given."""

import functools
import os

import jinja2
from markupsafe import Markup

import remorapy.templates
from remorapy import units
from remorapy.hosts import fold
from remorapy.installation import cache_folder
from remorapy.messages import printable
from remorapy.report.html.packing import columns, embed
from remorapy.units import quantity

FOLDER = remorapy.templates.__path__[0]


class _Cache(jinja2.FileSystemBytecodeCache):
    """Compiling the templates takes longer than the rest of a short job's report."""

    def dump_bytecode(self, bucket: jinja2.bccache.Bucket) -> None:
        try:
            super().dump_bytecode(bucket)
        except OSError:  # a home directory over its quota
            return


def parts(folder: str) -> list[str]:
    """The templates in a folder, in the order of their names."""
    return [f"{folder}/{name}" for name in sorted(os.listdir(f"{FOLDER}/{folder}"))]


def grouped(value: float) -> str:
    """A number, with commas between its thousands."""
    return f"{value:,.0f}" if value >= 1000 else units.number(value)


def source(name: str) -> Markup:
    """A script, with what is not ASCII as escapes; or a style sheet, which must be ASCII."""
    with open(f"{FOLDER}/{name}", encoding="utf-8") as file:
        return Markup(file.read().encode("ascii", "backslashreplace").decode())


@functools.cache
def environment() -> jinja2.Environment:
    cache = cache_folder()
    jinja = jinja2.Environment(
        loader=jinja2.FileSystemLoader(FOLDER),
        autoescape=jinja2.select_autoescape(["html.j2"]),
        undefined=jinja2.StrictUndefined,
        optimized=False,  # folding constants takes longer than it ever saves
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        bytecode_cache=_Cache(cache) if cache else None,
    )
    jinja.filters |= {
        "size": units.size,
        "duration": units.duration,
        "percent": units.percent,
        "number": units.number,
        "counted": units.count,
        "grouped": grouped,
        "quantity": quantity,
        "printable": printable,
        "fold": fold,
        "embed": embed,
    }
    jinja.globals |= {"parts": parts, "source": source, "columns": columns}
    return jinja
