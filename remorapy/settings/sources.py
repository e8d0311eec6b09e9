"""Where the settings come from: flags, the environment and the config files."""

import functools
import os
import sys
from collections.abc import Callable, Mapping
from typing import Any

from remorapy.messages import cause, say
from remorapy.settings import DECLARED, Settings, default_text

MAX_CONFIG_BYTES = 1 << 20


def config_paths() -> list[str]:
    """The site's files and then the user's: a later one wins."""
    home = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    site = [os.environ.get("REMORA_SITE_CONFIG") or f"{sys.prefix}/etc/remorapy.toml"]
    return ["/etc/remorapy.toml", *site, f"{home}/remorapy/config.toml"]


def _read_config(path: str) -> dict[str, Any]:
    if not os.path.exists(path):
        return {}
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib
    try:
        with open(path, encoding="utf-8-sig") as file:
            text = file.read(MAX_CONFIG_BYTES + 1)
        if len(text) > MAX_CONFIG_BYTES:
            raise ValueError("larger than 1 MiB")
        return dict(tomllib.loads(text))
    except tomllib.TOMLDecodeError as error:
        say(f'ignoring all of {path}: {error}. Put anything but a number in quotes: period = "5s"')
    except (OSError, ValueError) as error:
        say(f"ignoring {path}: {error if isinstance(error, ValueError) else cause(error)}")
    return {}


def _items(value: Any, parse: Callable[[Any], Any], source: str) -> list[Any]:
    """Of a repeatable setting. One wrong item doesn't cost the others."""
    parsed = []
    for item in value if isinstance(value, list) else [value]:
        try:
            parsed.append(parse(item))
        except ValueError as error:
            say(f"ignoring {item!r} of {source}: {error}")
    return parsed


def load(flags: Mapping[str, Any] | None = None) -> Settings:
    """A flag beats the environment, which beats the config files. A wrong value only warns."""
    offers: list[tuple[str, Callable[[Any], Any], Any, str]] = []
    for path in config_paths():
        for key, value in _read_config(path).items():
            name = key.lower().replace("-", "_")
            if name not in DECLARED:
                say(f"ignoring {key} in {path}: there is no such setting")
                continue
            parse = DECLARED[name].parse
            if DECLARED[name].repeatable:
                parse = functools.partial(_items, parse=parse, source=f"{key} in {path}")
            offers.append((name, parse, value, f"{key} = {value!r} in {path}"))
    for name, setting in DECLARED.items():
        for variable in reversed(setting.variables.split()):
            if value := os.environ.get(variable, "").strip():
                parse = setting.parse_variable or setting.parse
                offers.append((name, parse, value, f"{variable}={value}"))

    values = dict(flags or {})
    accepted: dict[str, Any] = {}
    sources: dict[str, str] = {}
    for name, parse, value, source in offers:
        if name in values:
            continue
        try:
            parsed = parse(value)
        except ValueError as error:
            instead = sources.get(name) or f"the default ({default_text(DECLARED[name])})"
            say(f"ignoring {source}: {error}; using {instead}")
            continue
        accepted[name] = accepted.get(name, {}) | parsed if isinstance(parsed, dict) else parsed
        sources[name] = source
    return Settings(accepted | values)
