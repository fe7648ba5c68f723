# SPDX-License-Identifier: GPL-2.0
"""Removing the C that no selftest uses any longer. Definitions are known only by their names."""

import re
from collections import defaultdict
from functools import cache
from typing import NamedTuple

from manifest import Tree
from units import Unit, units, without

TESTS = "tools/testing/selftests/rdma/rox/"
LIBRARY = f"{TESTS}lib/"
NOISE = re.compile(r"/\*.*?\*/|__printf\(.*?\)|__maybe_unused", re.DOTALL)
INCLUDE = re.compile(r'#include "(?:lib/)?(.*)"')
FIXTURE = re.compile(r"(FIXTURE|TEST_F)\w*\((\w+)")
DECLARED = re.compile(r"(\w+)(?:\[.*?\])*\s*[=;,{(]")


class Definition(NamedTuple):
    unit: Unit
    # With no name, it stays as long as its file does.
    names: frozenset[str]
    mentions: frozenset[str]
    is_shared: bool


def names_in(code: str) -> list[str]:
    if found := FIXTURE.match(code):
        return [f"fixture {found[2]}"] if found[1] == "FIXTURE" else []
    # A reserved name, such as _GNU_SOURCE, is for the system's headers.
    if found := re.match(r"#define (?!_[A-Z])(\w+)", code):
        return [found[1]]
    if not code[0].islower() or code.startswith(("enum", "int main", "static_assert")):
        return []
    # The members of an unnamed structure come before its variable.
    code = re.sub(r"(?s)struct \{.*?\n\}", "", code)
    return DECLARED.findall(code)[: None if code.startswith("extern") else 1]


@cache
def read(text: str) -> list[Definition]:
    lines, found = text.split("\n"), []
    for unit in units(lines, 0, len(lines)):
        code = NOISE.sub("", "\n".join(lines[unit.head : unit.end])).strip()
        mentions = re.findall(r"\w+", code)
        mentions += [f"fixture {name}" for _, name in FIXTURE.findall(code)]
        is_shared = not code.startswith("static")
        found.append(Definition(unit, frozenset(names_in(code)), frozenset(mentions), is_shared))
    return found


def visible_from(file: str, sources: Tree) -> set[str]:
    """The file, and the headers that it includes."""
    headers = {LIBRARY + it for it in INCLUDE.findall(sources[file])} & sources.keys()
    return {file}.union(*(visible_from(it, sources) for it in headers))


def find_live(sources: Tree, ahead: list[str]) -> set[tuple[str, Definition]]:
    visible = {file: visible_from(file, sources) for file in sources}
    named: dict[str, list[tuple[str, Definition]]] = defaultdict(list)
    pending = []
    for file, text in sources.items():
        for it in read(text):
            for name in it.names or [file]:
                named[name].append((file, it))
            if file.removesuffix(".h") in ahead or not (it.names or file.startswith(LIBRARY)):
                pending.append((file, it))

    live = set(pending)
    while pending:
        user, definition = pending.pop()
        for name in (*definition.mentions, *visible[user]):
            for file, it in set(named.get(name, ())) - live:
                # A header leads to what it declares, and to the macros that its includer defines.
                is_for_header = user in visible[file] and (it.is_shared or name.isupper())
                if file in visible[user] or is_for_header and name != file:
                    live.add((file, it))
                    pending.append((file, it))
    return live


def prune(tree: Tree, ahead: list[str]) -> Tree:
    """Keeps what the tests use, and what the headers in `ahead` declare."""
    sources = {it: tree[it] for it in tree if re.fullmatch(rf"{TESTS}(lib/)?\w+\.[ch]", it)}
    live = find_live(sources, ahead)
    tree = dict(tree)
    for file, text in sources.items():
        dead = [it.unit for it in read(text) if (file, it) not in live]
        if len(dead) == len(read(text)):
            del tree[file]
        elif dead:
            tree[file] = without(text.split("\n"), dead)
    return tree
