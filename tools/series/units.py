# SPDX-License-Identifier: GPL-2.0
"""Finding items, statements, fields and arms by their indentation.

rustfmt and checkpatch fix the layout, so this needs no parser, and serves Rust and C alike.
"""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

COMMENT = re.compile(r"\s*(//|/\*|\* |\*/|\*$|# )")
# What belongs to the unit below it. "//!" and "#![" belong to the file.
PREFIX = re.compile(r"\s*(//(?![!]| SPDX)|/\*|\* |\*/|\*$|#\[)")
# A helper's name may start a line, below its return type.
CONTINUATION = re.compile(r"\s*([})\]{|>]|\.(?!\.)|where\b|else\b|&&)|\w+_helper_")
# In C, these are never indented.
LABEL = re.compile(r"\w+:$|#(if|else|endif)")


class Unit(NamedTuple):
    """Indices of lines: of its first comment or attribute, of its code, and one past its last."""

    top: int
    head: int
    end: int


def indent(line: str) -> int:
    line = line.expandtabs()
    return len(line) - len(line.lstrip())


def unit_at(lines: list[str], head: int) -> Unit:
    depth, top, last = indent(lines[head]), head, head
    while top > 0:
        above = top - 1
        if lines[above].strip() == ")]":
            while not lines[above].lstrip().startswith("#"):
                above -= 1
        if not PREFIX.match(lines[above]):
            break
        top = above

    for index in range(head + 1, len(lines)):
        line = lines[index]
        if not line.strip() or LABEL.match(line):
            continue
        is_closed = indent(lines[last]) == depth and lines[last].endswith((";", ",", "}"))
        goes_on = indent(line) == depth and not is_closed and CONTINUATION.match(line)
        if indent(line) <= depth and not goes_on and not lines[last].endswith("\\"):
            break
        last = index
    return Unit(top, head, last + 1)


def begins_unit(lines: list[str], index: int) -> bool:
    line = lines[index]
    if not line.strip() or COMMENT.match(line) or CONTINUATION.match(line):
        return False
    above = lines[index - 1] if index else ""
    return indent(above) >= indent(line) or not above or above.endswith(("{", "(", "[", ":"))


def unit_around(lines: list[str], index: int) -> Unit:
    """The smallest unit that has this line."""
    while PREFIX.match(lines[index]):
        index = index + 1 if COMMENT.match(lines[index]) else unit_at(lines, index).end
    for head in range(index, 0, -1):
        if begins_unit(lines, head) and (unit := unit_at(lines, head)).end > index:
            return unit
    return unit_at(lines, 0)


def units(lines: list[str], start: int, end: int) -> Iterator[Unit]:
    """The outermost units among these lines."""
    while start < end:
        if not lines[start].strip() or COMMENT.match(lines[start]):
            start += 1
            continue
        unit = unit_at(lines, start)
        if not lines[start].lstrip().startswith(("#[", "#![")):
            yield unit
        start = unit.end


def without(lines: list[str], removed: Iterable[Unit]) -> str:
    gone = {index for unit in removed for index in range(unit.top, unit.end)}
    text = "\n".join(line for index, line in enumerate(lines) if index not in gone)
    text = re.sub(r"\n{3,}", "\n\n", text.rstrip("\n") + "\n")
    return re.sub(r"(?<=\{\n)\n|(?<=\n)\n(?=\s*\}[;,]?\n)", "", text)
