"""Which waiting steps may share one pass through the pipeline.

Most of a step's time goes on reading a table, however few its rows. But a reader judges a column
as a whole, so rows share a table only if none could change how another is read.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from gatewise.data import cell_text
from gatewise.runtime.roles import Roles, SensorPipeline
from gatewise.runtime.server.protocol import Request

COUNTER = re.compile(r"[0-9]{1,9}")
ISO_TIME = re.compile(r"\d{4}-\d\d-\d\d([T ])\d\d:\d\d:\d\d(Z|[+-]\d\d:\d\d)?", re.ASCII)


def batches(requests: Sequence[Request], roles: Roles) -> list[list[int]]:
    """Groups of places in `requests`. Only the first request of a sequence can be in one."""
    if not isinstance(roles.pipeline, SensorPipeline):
        return []
    groups = defaultdict(list)
    seen: set[int | str | None] = {None}
    for place, request in enumerate(requests):
        if request.sequence not in seen and (kind := _kind(request, roles)):
            groups[kind].append(place)
        seen.add(request.sequence)
    return [places for places in groups.values() if len(places) > 1]


def _kind(request: Request, roles: Roles) -> tuple[Any, ...] | None:
    """What rows must have in common, or None for one that has to be read alone."""
    columns = request.columns
    if any(len(values) > 1 for values in columns.values()) or len(roles.time) > 1:
        return None
    if not all(name in columns for name in (*roles.numbers, *roles.time)):
        return None
    if any(columns[name].dtype == object for name in roles.numbers):
        return None
    layout = tuple((name, values.dtype) for name, values in columns.items())
    if not roles.time:
        return layout
    time = cell_text(columns[roles.time[0]][0])
    if roles.pipeline.columns.formats.get("time") == "count":
        return layout if COUNTER.fullmatch(time) else None
    written = ISO_TIME.fullmatch(time)
    return (layout, written.groups()) if written else None
