"""The .ts format of the UCR and UEA archives: one case a line, channels between colons."""

import os
import re

import numpy as np
import pandas as pd

from gatewise.arrays import Floats, offsets_of
from gatewise.data.reading.files import FilePath, extension, read_text
from gatewise.data.sequences.tables import SequenceSet
from gatewise.data.time_units import from_index
from gatewise.errors import GatewiseError
from gatewise.settings.reading import ReadSettings
from gatewise.wording import counted, listed, quoted

Tags = dict[str, list[str]]


def is_ts(source: object) -> bool:
    return isinstance(source, str | os.PathLike) and extension(source) == ".ts"


def read_ts(
    path: FilePath, reading: ReadSettings | None = None
) -> tuple[SequenceSet, pd.Categorical | Floats | None]:
    """The cases of a file, and their class labels as typed, their targets, or None."""
    lines = [line.strip() for line in read_text(path, reading).split("\n")]
    tags, start = _read_tags(lines, path)
    labelled = _is_on(tags, "classlabel") or _is_on(tags, "targetlabel")
    missing = {"?", "", *(reading.missing if reading else ())}
    cases: list[Floats] = []
    labels, places = [], []
    for number, line in enumerate(lines[start:], start + 1):
        if not line or line.startswith("#"):
            continue
        where = f"{path}, row {number}"
        stamped = _is_on(tags, "timestamps") and "(" in line
        channels = re.split(r":(?![^()]*\))", line) if stamped else line.split(":")
        if labelled and len(channels) < 2:
            raise GatewiseError(f"{where}: the case has no label. Put one after a last colon.")
        labels.append(channels.pop().strip() if labelled else "")
        if cases and len(channels) != cases[0].shape[1]:
            raise GatewiseError(
                f"{where}: {counted(len(channels), 'channel')}, but the first case has "
                f"{cases[0].shape[1]}. Check the colons, and that the file is whole."
            )
        cases.append((_stamped_case if stamped else _case)(channels, missing, where))
        places.append(where)
    if not cases:
        raise GatewiseError(f"{path} has no cases after @data.")
    sequences = SequenceSet(
        np.concatenate(cases),
        offsets_of(np.array([len(case) for case in cases])),
        [str(channel + 1) for channel in range(cases[0].shape[1])],
        pd.DataFrame(index=pd.RangeIndex(len(cases))),
        np.arange(len(cases)),
    )
    if _is_on(tags, "classlabel"):
        return sequences, _classes(labels, places, tags["classlabel"][1:])
    if not labelled:
        return sequences, None
    targets = [
        _numbers([label], missing, where) for label, where in zip(labels, places, strict=True)
    ]
    return sequences, np.concatenate(targets)


def _read_tags(lines: list[str], path: FilePath) -> tuple[Tags, int]:
    """The header's tags, and the index of the line after `@data`."""
    tags: Tags = {}
    for index, line in enumerate(lines):
        if line.lower() == "@data":
            return tags, index + 1
        if line.startswith("@"):
            tag, *values = line.split()
            tags[tag[1:].lower()] = values
    raise GatewiseError(f"{path} has no @data line, which a .ts file needs before its cases.")


def _is_on(tags: Tags, tag: str) -> bool:
    return [value.lower() for value in tags.get(tag, [])[:1]] == ["true"]


def _numbers(cells: list[str], missing: set[str], where: str) -> Floats:
    values = np.empty(len(cells))
    for index, cell in enumerate(cells):
        try:
            values[index] = np.nan if cell.strip() in missing else float(cell)
        except ValueError:
            values[index] = np.inf
    if (bad := np.isinf(values)).any():
        cell = quoted(cells[bad.argmax()])
        raise GatewiseError(f"{where}: {cell} is not a number. Correct it, or write ? for a gap.")
    values[np.isin(values, [float(m) for m in missing if re.fullmatch(r"-?\d+\.?\d*", m)])] = np.nan
    return values


def _case(channels: list[str], missing: set[str], where: str) -> Floats:
    """(steps, channels). A channel shorter than the others ends in gaps."""
    columns = [_numbers(text.split(","), missing, where) for text in channels]
    case = np.full((max(map(len, columns)), len(columns)), np.nan)
    for index, values in enumerate(columns):
        case[: len(values), index] = values
    return case


def _stamped_case(channels: list[str], missing: set[str], where: str) -> Floats:
    """(steps, channels), with a step for each stamp that any channel has, in time order."""
    columns = []
    for text in channels:
        pairs = re.findall(r"\(([^()]*),([^(),]*)\)", text)
        if len(pairs) != text.count("(") or (not pairs and text.strip() not in missing):
            raise GatewiseError(f"{where}: {quoted(text)} is not a list of (time,value) pairs.")
        stamps = pd.Index([stamp.strip() for stamp, _ in pairs], dtype=object)
        times = pd.to_numeric(stamps, errors="coerce")
        if times.hasnans:
            times = pd.Index(from_index(pd.to_datetime(stamps, errors="coerce", utc=True)))
        if (bad := times.isna() | times.duplicated()).any():
            stamp = quoted(stamps[bad.argmax()])
            raise GatewiseError(f"{where}: the stamp {stamp} is no time, or comes twice.")
        columns.append(pd.Series(_numbers([value for _, value in pairs], missing, where), times))
    case = pd.concat(columns, axis=1, sort=False).sort_index().to_numpy(np.float64)
    return case if len(case) else np.full((1, len(channels)), np.nan)


def _classes(labels: list[str], places: list[str], declared: list[str]) -> pd.Categorical:
    allowed = {label.lower() for label in declared}
    for label, where in zip(labels, places, strict=True):
        if allowed and label.lower() not in allowed | {"?"}:
            raise GatewiseError(
                f"{where}: the label {quoted(label)} is not among those of @classLabel "
                f"({listed(declared)}). Correct one or the other."
            )
    known = [label for label in dict.fromkeys(labels) if label not in ("?", "")]
    return pd.Categorical([label if label in known else None for label in labels], known)
