"""Settings in a TOML file. A key is a flag's name, with hyphens or underscores."""

import json
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gatewise.errors import GatewiseError
from gatewise.settings.task import TaskSettings


def read_config(path: str | Path, settings: type[TaskSettings]) -> dict[str, Any]:
    """The file's flat keywords. Keys may stand alone, or under a group such as [training]."""
    try:
        document = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise GatewiseError(f"{path} is not valid TOML: {error}.") from None
    keywords: dict[str, Any] = {}
    for key, entry in document.items():
        is_group = key in settings.groups() and isinstance(entry, dict)
        for spelling, value in entry.items() if is_group else [(key, entry)]:
            name = spelling.replace("-", "_")
            if name in keywords:
                raise GatewiseError(f'{path} sets "{name}" twice. Keep one.')
            keywords[name] = value
    settings.check_names(keywords, where=f"{path}: ")
    return keywords


def to_toml(keywords: Mapping[str, Any]) -> str:
    """The text of a file from which `read_config` gives these keywords back."""
    return "".join(
        f"{name} = {_toml(value)}\n" for name, value in keywords.items() if value is not None
    )


def _toml(value: Any) -> str:
    if isinstance(value, Mapping):
        pairs = (f"{_toml(key)} = {_toml(item)}" for key, item in value.items() if item is not None)
        return "{" + ", ".join(pairs) + "}"
    return json.dumps(value, ensure_ascii=False, default=str)
