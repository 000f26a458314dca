"""Flags made from the settings' fields, so that the two cannot drift apart."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

import typer

from gatewise.settings import TASKS, read_config, settings_of
from gatewise.settings.fields import alternatives, flag
from gatewise.settings.task import Declared

Config = Annotated[
    Path | None,
    typer.Option("--config", metavar="FILE.toml", help="Read settings from here. Flags win."),
]
METAVARS = {int: "N", float: "X", str: "TEXT"}


def add_task_commands(group: typer.Typer, function: Callable[..., None]) -> None:
    """Add a subcommand for each task. It calls `function(task, settings, ...)`.

    `settings` holds the keywords given by flags and by --config. The function's other parameters
    are its own arguments and options.
    """
    for task in TASKS:
        group.command(task)(_task_command(task, function))


def _task_command(task: str, function: Callable[..., None]) -> Callable[..., None]:
    settings_type = settings_of(task)
    declared = settings_type.declared()

    def command(*, config: Path | None, **arguments: Any) -> None:
        settings = read_config(config, settings_type) if config else {}
        settings |= take_given(arguments, declared)
        settings_type.from_keywords(**settings)  # a slip is refused before torch loads
        function(task, settings, **arguments)

    own = list(inspect.signature(function).parameters.values())[2:]
    flags = {"config": Config} | {name: flag_for(name, entry) for name, entry in declared.items()}
    declare(command, own, flags)
    command.__doc__ = settings_type.__doc__
    return command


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


def flag_for(name: str, declared: Declared) -> Any:
    """Values stay text here. The settings convert them, as they do from Python and TOML."""
    metadata, kinds = declared.field.metadata, alternatives(declared.hint)
    text = metadata["help"] + _default(declared)
    if kinds == (bool,):
        switch = f"{flag(name)}/--no-{flag(name)[2:]}"
        return Annotated[bool | None, typer.Option(switch, help=text, show_default=False)]
    option = typer.Option(flag(name), help=text, metavar=metadata["metavar"] or _metavar(kinds[0]))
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
    if declared.field.metadata["adaptive"]:
        return "  [default: chosen from the data]"
    if isinstance(default, tuple):
        default = ",".join(map(str, default)) or None
    if default is False or not isinstance(default, str | int | float):
        return ""
    return f"  [default: {'on' if default is True else default}]"
