"""What `inspect` found, laid out for a terminal."""

from typing import Any

from rich.cells import cell_len

from gatewise.data.inspection.facts import Facts
from gatewise.wording import counted, quoted

_MOST_COLUMNS = 40


def as_text(facts: Facts) -> str:
    size = f"{counted(facts['rows'], 'row')}, {counted(facts['n_columns'], 'column')}"
    columns = [
        column
        for i, column in enumerate(facts["columns"])
        if i < _MOST_COLUMNS or column.get("role")
    ]
    rows = [["column", "type", "role", "missing", "values"], *map(_column, columns)]
    hidden = facts["n_columns"] - len(columns)
    blocks = [
        [f"{facts['file']}: {size}{_format(facts['format'])}"],
        (_aligned(rows) if columns else [])
        + ([f"and {counted(hidden, 'more column')}"] if hidden and columns else []),
        _aligned(_series(facts)),
        facts["notes"],
        [f"Warning: {warning}" for warning in facts["warnings"]],
    ]
    return "\n\n".join("\n".join(block) for block in blocks if block)


def _format(found: Facts) -> str:
    parts: list[Any] = [
        f"{found['separator']}-separated" if "separator" in found else found.get("type"),
        found.get("encoding"),
        "sheet" in found and f"sheet {quoted(found['sheet'])}",
        found.get("header") is False and "no header",
    ]
    return f" ({', '.join(filter(None, parts))})" if found else ""


def _column(column: Facts) -> list[str]:
    if "min" in column:
        values = f"{column['min']:,.7g} to {column['max']:,.7g}, median {column['median']:,.7g}"
        values = f"always {column['min']:,.7g}" if column["min"] == column["max"] else values
        if suspects := column.get("placeholders"):
            values += f"; suspected placeholder {', '.join(f'{value:.10g}' for value in suspects)}"
    elif "distinct" in column:
        common = [f"{quoted(label)} ({count:,})" for label, count in column["commonest"].items()]
        values = f"{column['distinct']:,} distinct"
        values += f": {', '.join(common[:3])}" if column["type"] == "category" else ""
    else:
        values = f"first {quoted(column['first'])}" if column.get("first") else ""
    missing = f"{column['missing']:,}" if "missing" in column else ""
    return [quoted(column["name"])[1:-1], column["type"], column.get("role") or "", missing, values]


def _series(facts: Facts) -> list[list[str]]:
    if "series" not in facts:
        return []
    lengths = f"{facts['shortest']:,} to " if facts["shortest"] != facts["longest"] else ""
    rows = [["Series", f"{facts['series']:,}, of {lengths}{counted(facts['longest'], 'step')}"]]
    if "frequency" not in facts:
        return [*rows, ["Channels", f"{facts['channels']:,}"]] if "channels" in facts else rows
    gaps = [
        f"{gap['steps']:,} from {gap['start']}"
        + (f" in {quoted(gap['series'])}" if gap["series"] else "")
        for gap in facts["longest_gaps"][:3]
    ]
    zone = f" ({facts['timezone']})" if facts["timezone"] else ""
    return [
        *rows,
        ["Time", f"{facts['start']} to {facts['end']}{zone}"],
        ["Frequency", facts["frequency"]],
        [
            "Gaps",
            f"{counted(facts['gaps'], 'step')}; longest: {', '.join(gaps)}" if gaps else "none",
        ],
        ["Repeats", counted(facts["repeats"], "row") if facts["repeats"] else "none"],
    ]


def _aligned(rows: list[list[str]]) -> list[str]:
    widths = [max(map(cell_len, cells)) for cells in zip(*rows, strict=True)]
    return [
        "  ".join(
            cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)
        ).rstrip()
        for row in rows
    ]
