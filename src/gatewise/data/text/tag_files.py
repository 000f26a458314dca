"""Text files with a token on each line: CoNLL-U, and columns with blank lines between sentences."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from gatewise.errors import GatewiseError
from gatewise.wording import counted, quoted

CONLLU = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
_CONLLU_ID = re.compile(r"\d+([-.]\d+)?")


@dataclass
class TagFile:
    """A file's lines, and the fields of those that hold a token.

    Attributes:
        names: The columns' names, or their numbers where the file gives none.
        rows: Each token's line, from 0.
        starts: For each token, whether it begins a sentence.
    """

    lines: list[str]
    separator: str
    names: Sequence[str] = ()
    header: int | None = None
    fields: list[list[str]] = field(default_factory=list)
    rows: list[int] = field(default_factory=list)
    starts: list[bool] = field(default_factory=list)

    @property
    def is_conllu(self) -> bool:
        return self.names is CONLLU

    def with_tags(self, tags: Sequence[str], column: str | None) -> str:
        """The file's text, with the tags in CoNLL-U's own column, or else in a new last one."""
        lines = list(self.lines)
        place = CONLLU.index(column.lower()) if column and column.lower() in CONLLU[2:] else 3
        for row, fields, tag in zip(self.rows, self.fields, tags, strict=True):
            filled = [*fields[:place], tag, *fields[place + 1 :]]
            lines[row] = self.separator.join(filled if self.is_conllu else [*fields, tag])
        if self.header is not None:
            lines[self.header] += f"{self.separator}prediction"
        return "\n".join(lines) + "\n"


def looks_like_conllu(lines: list[str]) -> bool:
    first = next((line for line in lines if line.strip() and not line.startswith("#")), "")
    return first.count("\t") == len(CONLLU) - 1 and bool(_CONLLU_ID.match(first))


def read_conllu(lines: list[str], name: str) -> TagFile:
    """The words alone. Ranges (3-4) and empty nodes (5.1) carry no tag, and stay as they are."""
    file = TagFile(lines, "\t", CONLLU)
    for row, line in enumerate(lines):
        if not line.strip() or line.startswith("#"):
            continue
        fields = line.rstrip("\t ").split("\t")
        if len(fields) != len(CONLLU) or not _CONLLU_ID.fullmatch(fields[0]):
            raise GatewiseError(
                f"{name}, row {row + 1}: {quoted(line)} is not CoNLL-U, where a line has an ID and "
                f"nine more fields, between tabs. This one has {counted(len(fields), 'field')}."
            )
        if fields[0].isdecimal():
            before = int(file.fields[-1][0]) if file.fields else None
            file.starts.append(before is None or int(fields[0]) <= max(before, 1))
            file.fields.append(fields)
            file.rows.append(row)
    return file


def read_columns(
    lines: list[str], name: str, names: Collection[str], header: bool | None
) -> TagFile:
    """Columns separated by tabs, or else by spaces.

    Args:
        names: The first line is a header if it has two of these, unless `header` says otherwise.
    """
    content = [line for line in lines if line.strip() and not line.startswith("#")]
    file = TagFile(lines, "\t" if 2 * sum("\t" in x for x in content) > len(content) else " ")
    widths = Counter(len(_fields(line, file.separator)) for line in content)
    width, fresh = max(widths, key=widths.__getitem__, default=1), True
    file.names = [str(number + 1) for number in range(width)]
    for row, line in enumerate(lines):
        fields = _fields(line, file.separator)
        if not line.strip() or fields[0] == "-DOCSTART-":
            fresh = True
        elif len(fields) != width:
            if not line.startswith("#"):
                raise GatewiseError(
                    f"{name}, row {row + 1}: {quoted(line)} has {counted(len(fields), 'column')}, "
                    f"and most rows have {width}. Write a token and its tag on each line, with a "
                    "blank line after each sentence."
                )
        elif not file.rows and file.header is None and _is_header(fields, names, header):
            file.names, file.header = fields, row
        else:
            file.fields.append(fields)
            file.rows.append(row)
            file.starts.append(fresh)
            fresh = False
    return file


def _fields(line: str, separator: str) -> list[str]:
    if separator == "\t":
        return [cell.strip(" ") for cell in line.split("\t")]
    # Not split(), which would also cut a token at a non-breaking space.
    return re.split("[ \t]+", line.strip(" \t"))


def _is_header(fields: list[str], names: Collection[str], header: bool | None) -> bool:
    if header is not None:
        return header
    return sum(cell.casefold() in names for cell in fields) >= min(2, len(fields))
