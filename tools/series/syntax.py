# SPDX-License-Identifier: GPL-2.0
"""The items of a Rust file, and the names that each defines and mentions."""

import re
from dataclasses import dataclass, field
from functools import cache

import imports
from units import Unit, units

VISIBILITY = r"\s*(pub(?:\(\w+\))? )?"
DEFINITION = re.compile(
    VISIBILITY + r'(?:(?:const|unsafe|extern "C") )*'
    r"(fn|struct|enum|union|trait|type|const|static|mod|macro_rules!) ([A-Za-z_]\w+|[A-Za-z])"
)
IMPL = re.compile(r"(?:unsafe )?impl\b")
BOUNDS = re.compile(r"(?<=impl)<(?:[^<>]|<[^<>]*>)*>|\bwhere\b.*", re.DOTALL)
# Neither a field or method after a dot, nor the name of a field or parameter before a colon.
PATH = re.compile(r"(?<![\w:'])(?<![^.]\.)[A-Za-z_]\w*+(?:::\w*+)*+(?!:| <-)")
MEMBER = re.compile(r"\.(\w+)(?=\(|::<)|::(\w+)")


@dataclass(eq=False)
class Item:
    unit: Unit
    # The keyword of a definition, "use", "impl", "impl for", or "" for a macro's call.
    kind: str = ""
    names: list[str] = field(default_factory=list)
    # Such as "pub" or "pub(crate)".
    visibility: str = ""
    attributes: str = ""
    # Of an impl or a trait, these leave out the members.
    code: str = ""
    paths: list[tuple[str, ...]] = field(default_factory=list)
    mentioned_members: set[str] = field(default_factory=set)
    # The trait and the types that an impl is for, without its bounds.
    subjects: list[tuple[str, ...]] = field(default_factory=list)
    members: list["Item"] = field(default_factory=list)
    use: imports.UseTree | None = None


def code_of(lines: list[str]) -> str:
    return re.sub(r"(?m)(^|\s)//.*", "", "\n".join(lines))


def paths_in(code: str) -> list[tuple[str, ...]]:
    return [tuple(it.split("::")) for it in dict.fromkeys(PATH.findall(code))]


def read_item(lines: list[str], unit: Unit) -> Item:
    item = Item(unit, attributes=code_of(lines[unit.top : unit.head]))
    first, end = lines[unit.head], unit.end
    item.visibility = "".join(re.findall(r"^\s*(pub(?:\(\w+\))?) ", first))
    if use := imports.USE.match(code_of(lines[unit.head : end])):
        item.kind, item.code, item.use = "use", use[1], imports.parse(use[2])
        return item

    if found := DEFINITION.match(first):
        item.kind, item.names = found[2], [found[3]]
    if IMPL.match(first) or item.kind == "trait":
        end = next(it for it in range(unit.head, end) if lines[it].endswith(("{", "{}"))) + 1
        item.members = [read_item(lines, it) for it in units(lines, end, unit.end - 1)]
    item.code = code_of(lines[unit.head : end])
    if IMPL.match(first):
        item.kind = "impl for" if re.search(r"\sfor\s", item.code) else "impl"
        item.subjects = paths_in(BOUNDS.sub("", item.code).partition("impl")[2])
    elif not found:
        item.names = re.findall(r"\b(?:struct|enum) (\w+)", item.code)

    text = re.sub(r"\bfn \w+", "fn", item.attributes + item.code)
    if item.kind == "enum":
        # A variant may have the name of a type.
        text = re.sub(r"(?m)^    [A-Z]\w*", "", text)
    item.paths = paths_in(text)
    item.mentioned_members = {method or member for method, member in MEMBER.findall(text)}
    return item


@cache
def read(text: str) -> list[Item]:
    lines = text.split("\n")
    return [read_item(lines, unit) for unit in units(lines, 0, len(lines))]
