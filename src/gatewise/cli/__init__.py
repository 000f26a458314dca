"""The command line: arguments in, one call, a result out.

Each module in `commands` is a command, and a task may add its own. Each imports what is heavy
inside its function, so that `--help` is instant.
"""

import re
import sys
from collections.abc import Sequence
from importlib import import_module
from io import TextIOWrapper
from pkgutil import iter_modules, resolve_name
from typing import Annotated

import typer

from gatewise import __version__
from gatewise.cli import commands
from gatewise.cli.output import showing_log
from gatewise.cli.task_commands import add_task_commands
from gatewise.errors import GatewiseError
from gatewise.keywords import speaking_in_flags
from gatewise.notes import collect
from gatewise.registry import all_tasks

OUT_OF_MEMORY = re.compile("out of memory|can't allocate memory|not enough memory|bad_alloc")


@speaking_in_flags()
def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command and return its exit code."""
    arguments = sys.argv[1:] if arguments is None else [str(argument) for argument in arguments]
    # Windows would write a redirected table in the locale's encoding.
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        # A command may read its data more than once. The collector says each thing once.
        with showing_log(), collect():
            application(arguments[:1])(arguments, prog_name="gatewise")
    except SystemExit as exit_:
        return int(exit_.code or 0)
    except GatewiseError as error:
        return _fail(str(error))
    except OSError as error:
        return _fail(f"{error.filename}: {error.strerror}." if error.filename else str(error))
    except ModuleNotFoundError as error:  # as in the install that leaves torch out
        return _fail(f"this needs the package {error.name}, which is not installed.")
    except (MemoryError, RuntimeError) as error:
        # torch's allocators raise RuntimeError.
        if isinstance(error, RuntimeError) and not OUT_OF_MEMORY.search(str(error)):
            raise
        return _fail("out of memory. Try a smaller --batch-size or --hidden, or --checkpoint.")
    return 0


def application(wanted: Sequence[str] | None = None) -> typer.Typer:
    """The whole program, or one in which only the `wanted` commands have their subcommands."""
    app = typer.Typer(
        callback=_options,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    for found in iter_modules(commands.__path__):
        module = import_module(f"{commands.__name__}.{found.name}")
        if hasattr(module, "command"):
            app.command(found.name)(module.command)
            continue
        group = typer.Typer(help=module.__doc__, no_args_is_help=True)
        # Hundreds of flags take a while to build, and only this command's help shows them.
        if wanted is None or found.name in wanted:
            add_task_commands(group, found.name, module.task_command, module.EXAMPLE_OUTPUT)
        app.add_typer(group, name=found.name)
    for task in all_tasks().values():
        for name, place in task.commands.items():
            app.command(name)(resolve_name(place))
    return app


def _version(asked: bool) -> None:
    if asked:
        typer.echo(f"gatewise {__version__}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Train, explain and ship recurrent models of load, sensors and text."""


def _fail(message: str) -> int:
    typer.echo(f"Error: {message}", err=True)
    return 1
