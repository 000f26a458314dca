"""Flags made from the settings' fields, so that the two cannot drift apart."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import fields
from typing import Annotated, Any, Literal, get_args, get_origin

import typer

from gatewise.errors import GatewiseError
from gatewise.registry import all_tasks
from gatewise.settings.fields import Settings, Trait, alternatives, flag, hints, split_keywords
from gatewise.settings.task import Declared

Command = Callable[..., None]
METAVARS = {int: "N", float: "X", str: "TEXT"}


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


def task_options(command: str) -> dict[str, type[Settings]]:
    """The flags that each task adds to a command that all tasks share."""
    tasks = all_tasks().items()
    return {name: task.options[command] for name, task in tasks if command in task.options}


def files_among(command: str, given: Mapping[str, Any]) -> list[Any]:
    """The input files that those flags name."""
    declared = (field for group in task_options(command).values() for field in fields(group))
    return [
        given.get(each.name) for each in declared if Trait.NAMES_FILE in each.metadata["traits"]
    ]


def checked_for(task: str, command: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """The flags that were given, with the task's own converted. Another task's are refused."""
    groups = task_options(command)
    for name in given:
        owners = [owner for owner, group in groups.items() if name in hints(group)]
        if owners and task not in owners:
            raise GatewiseError(
                f"{flag(name)} is for {' and '.join(owners)} models, "
                f"and this one is a {task} model."
            )
    if task not in groups:
        return dict(given)
    own, others = split_keywords(groups[task], given)
    converted = groups[task](**own)
    return {name: getattr(converted, name) for name in own} | others


def take_given(arguments: dict[str, Any], names: Iterable[str]) -> dict[str, Any]:
    """Remove these flags from `arguments`, and return those that were given, as settings."""
    values = {name: arguments.pop(name) for name in names}
    return {
        name: ",".join(value) if isinstance(value, list) else value
        for name, value in values.items()
        if value is not None
    }


def declare(
    command: Callable[..., None], own: Iterable[inspect.Parameter], flags: Mapping[str, Any]
) -> None:
    """Set the signature that typer reads: the command's `own` parameters, then the flags."""
    generated = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
        for name, annotation in flags.items()
    ]
    signature = inspect.Signature([*own, *generated])
    command.__signature__ = signature  # type: ignore[attr-defined]
    command.__annotations__ = {name: p.annotation for name, p in signature.parameters.items()}


def flag_for(name: str, declared: Declared, section: str | None = None) -> Any:
    """Values stay text here. The settings convert them, as they do from Python and TOML."""
    metadata, kinds = declared.field.metadata, alternatives(declared.hint)
    text = metadata["help"] + _default(declared)
    if kinds == (bool,):
        switch = f"{flag(name)}/--no-{flag(name)[2:]}"
        option = typer.Option(switch, help=text, show_default=False, rich_help_panel=section)
        return Annotated[bool | None, option]
    metavar = metadata["metavar"] or _metavar(kinds[0])
    option = typer.Option(flag(name), help=text, metavar=metavar, rich_help_panel=section)
    if any(get_origin(kind) in (tuple, Mapping, dict) for kind in kinds):
        return Annotated[list[str] | None, option]
    return Annotated[str | None, option]


def _metavar(kind: Any) -> str:
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is Literal:
        return "|".join(map(str, arguments))
    if origin is tuple:
        return f"{_metavar(arguments[0])},..."
    return "NAME=VALUE,..." if origin in (Mapping, dict) else METAVARS.get(kind, "TEXT")


def _default(declared: Declared) -> str:
    default = declared.field.default
    if Trait.ADAPTIVE in declared.field.metadata["traits"]:
        return "  [default: chosen from the data]"
    if isinstance(default, tuple):
        default = ",".join(map(str, default)) or None
    if default is False or not isinstance(default, str | int | float):
        return ""
    return f"  [default: {'on' if default is True else default}]"
