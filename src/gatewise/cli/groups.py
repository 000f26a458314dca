"""Give a command the flags of some groups of settings."""

import inspect
from collections.abc import Callable
from dataclasses import fields
from typing import Any

from gatewise.cli.flags import flag_for
from gatewise.settings.fields import Settings, hints
from gatewise.settings.task import Declared

Command = Callable[..., None]


def with_flags(*groups: type[Settings]) -> Callable[[Command], Command]:
    """Decorate a command whose last parameter is `**options`. It gets the flags that were given."""
    flags = {
        field.name: flag_for(field.name, Declared("", hints(group)[field.name], field))
        for group in groups
        for field in fields(group)
    }

    def decorate(function: Command) -> Command:
        def command(**arguments: Any) -> None:
            values = {name: arguments.pop(name) for name in flags}
            given = {name: value for name, value in values.items() if value is not None}
            joined = {name: ",".join(v) if isinstance(v, list) else v for name, v in given.items()}
            function(**arguments, **joined)

        own = list(inspect.signature(function).parameters.values())[:-1]
        keyword = inspect.Parameter.KEYWORD_ONLY
        added = [
            inspect.Parameter(n, keyword, default=None, annotation=a) for n, a in flags.items()
        ]
        command.__signature__ = inspect.Signature([*own, *added])  # type: ignore[attr-defined]
        command.__annotations__ = {p.name: p.annotation for p in (*own, *added)}
        command.__doc__ = function.__doc__
        return command

    return decorate
