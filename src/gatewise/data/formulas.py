"""Keep text in a CSV file from being run as a formula by a spreadsheet, reversibly."""

import pyarrow as pa
import pyarrow.compute as pc

# Text that already starts with apostrophes gains one more, so that reading can always take one off.
_RISKY = r"'*(?:[\s\p{Z}]*[=+\-@＝＋－＠]|[\t\r\n])"
_NUMBER = r"^[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?$"


def escape(cells: pa.Array) -> pa.Array:
    escaped = pc.replace_substring_regex(cells, f"^({_RISKY})", r"'\1")
    return pc.if_else(pc.match_substring_regex(cells, _NUMBER), cells, escaped)


def unwrap(cells: pa.Array) -> pa.Array:
    """Exports write ="007", so that a spreadsheet keeps the zeros."""
    if not pc.any(pc.match_substring(cells, '="')).as_py():
        return cells
    return pc.replace_substring_regex(cells, r'^\s*="([^"]*)"\s*$', r"\1")


def unescape(cells: pa.Array) -> pa.Array:
    if not pc.any(pc.starts_with(cells, "'")).as_py():
        return cells
    return pc.replace_substring_regex(cells, f"^'({_RISKY})", r"\1")
