from typing import Any

import typer

from gatewise.cli.flags import with_flags
from gatewise.cli.options import DataFile, Json
from gatewise.cli.output import json_text
from gatewise.errors import GatewiseError
from gatewise.settings.fields import split_keywords
from gatewise.settings.reading import ColumnSettings, GridSettings, ReadSettings

GROUPS = (ColumnSettings, ReadSettings, GridSettings)


@with_flags(*GROUPS)
def command(data: DataFile, as_json: Json = False, **options: Any) -> None:
    """Show how a file is read: its columns, times, gaps, repeats and series."""
    groups: list[Any] = [group(**split_keywords(group, options)[0]) for group in GROUPS]

    from gatewise.data.inspection.facts import inspect
    from gatewise.data.inspection.report import as_text

    found = inspect(data, *groups)
    typer.echo(json_text(found) if as_json else as_text(found))
    if found["problems"]:
        raise GatewiseError("\n".join(found["problems"]))
