"""Give a command the flags of some groups of settings."""

import inspect
from collections.abc import Callable
from dataclasses import fields
from typing import Any

from gatewise.cli.flags import declare, flag_for, take_given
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
            given = take_given(arguments, flags)
            function(**arguments, **given)

        declare(command, list(inspect.signature(function).parameters.values())[:-1], flags)
        command.__doc__ = function.__doc__
        return command

    return decorate
