# SPDX-License-Identifier: GPL-2.0
"""Applying a cut: the edits that take one patch's feature out of the tree.

Documentation/infiniband/rox/series.rst gives the syntax.
"""

import re
import textwrap
from dataclasses import dataclass, field
from pathlib import Path

import manual
from manifest import ManifestError, Tree, expand
from units import COMMENT, Unit, unit_around, without

# A comment's marker counts as white space, so that text matches however it is wrapped.
GAP = r"(?:\s|(?<=\s)//[/!]?)*"
IMPORT = re.compile(r"^(pub(\(\w+\))? )?use [^;]*;", re.MULTILINE)
WIDTH = 100


@dataclass
class Rule:
    place: str
    files: list[str]
    scopes: list[str]
    kind: str
    old: str
    new: list[str] = field(default_factory=list)


def read(path: Path) -> list[Rule]:
    rules: list[Rule] = []
    files: list[str] = []
    scopes: list[str] = []
    for number, line in enumerate(path.read_text().splitlines(), 1):
        kind, text, place = line.strip()[:1], line.strip()[2:], f"{path}:{number}"
        if kind in ("", "#"):
            continue
        if not line[0].isspace():
            files, scopes = expand(line), []
        elif kind == "@":
            scopes = text.split(" @ ") if text else []
        elif kind in "-</":
            rules.append(Rule(place, files, scopes, kind, text))
        elif kind == ">" and rules:
            rules[-1].new.append(text)
        else:
            raise ManifestError(f"{place}: a rule starts with one of @ - < / >")
    return rules


def pattern(text: str) -> re.Pattern[str]:
    words = re.findall(r"\.\.\.|\w+|\S", text)
    parts = [re.escape(word) for word in words]
    # rustfmt adds a comma when it puts a list on several lines.
    parts = [f"(?:,{GAP})?{it}" if it in (r"\)", r"\}", r"\]") else it for it in parts]
    body = GAP.join(parts).replace(GAP + re.escape("...") + GAP, r"\s*(.*?)\s*")
    edges = [r"\b" if re.match(r"\w", word) else "" for word in (words[0], words[-1])]
    return re.compile(edges[0] + body + edges[1], re.DOTALL)


def find_units(lines: list[str], text: str, within: range) -> list[Unit]:
    """The smallest units whose code has `text`. Imports go by themselves, when they are unused."""
    code = "\n".join("" if COMMENT.match(line) else line for line in lines)
    if not text.startswith("use "):
        code = IMPORT.sub(lambda it: "\n" * it[0].count("\n"), code)
    found = (code.count("\n", 0, it.start()) for it in pattern(text).finditer(code))
    return sorted({unit_around(lines, index) for index in found if index in within})


def wrap_comments(text: str) -> str:
    def wrap(paragraph: re.Match[str]) -> str:
        lines, marker = paragraph[0].splitlines(), paragraph[1]
        if max(map(len, lines)) <= WIDTH:
            return paragraph[0]
        words = " ".join(line.removeprefix(marker) for line in lines)
        return textwrap.fill(words, WIDTH, initial_indent=marker, subsequent_indent=marker,
                             break_on_hyphens=False, break_long_words=False)  # fmt: skip

    return re.sub(r"^( *//[/!]? )\S.*(?:\n\1\S.*)*", wrap, text, flags=re.MULTILINE)


def apply_rule(rule: Rule, file: str, text: str) -> str:
    if rule.kind == "-" and file.endswith(".rst"):
        return manual.without(text, pattern(rule.old))

    lines, new = text.split("\n"), "\n".join(rule.new)
    within = range(len(lines))
    for scope in rule.scopes:
        if not (found := find_units(lines, scope, within)):
            raise ManifestError(f'{rule.place}: there is no "{scope}"')
        within = range(found[0].top, found[0].end)

    if rule.kind == "<":

        def replace(old: re.Match[str]) -> str:
            wildcards = iter(old.groups())
            return re.sub(r"\.\.\.", lambda _: next(wildcards), new) or "\0"

        part = pattern(rule.old).sub(replace, "\n".join(lines[within.start : within.stop]))
        text = "\n".join([*lines[: within.start], part, *lines[within.stop :]])
        # A line of which nothing is left goes too.
        return re.sub(r"(?m)^[ \t]*(//[/!]? )?\0\n|(?<![/!]) \0|\0", "", text).replace(
            "\n\n\n", "\n\n"
        )

    found = find_units(lines, rule.old, within)
    if rule.kind == "-" and not rule.new:
        return without(lines, found) if found else text
    for top, head, end in reversed(found):
        margin = lines[head].removesuffix(lines[head].lstrip())
        if rule.kind == "/":
            comments = [index for index in range(top, head) if COMMENT.match(lines[index])]
            head, end = top, top + len(comments)
        lines[head:end] = [margin + line for line in rule.new]
    return "\n".join(lines)


def apply(path: Path, tree: Tree) -> Tree:
    tree = dict(tree)
    for rule in read(path):
        for name in rule.files:
            files = [file for file in tree if f"/{file}".endswith(f"/{name}")]
            if len(files) != 1:
                raise ManifestError(f"{rule.place}: {len(files)} files are called {name}")
            text = apply_rule(rule, files[0], tree[files[0]])
            if text == tree[files[0]]:
                raise ManifestError(f'{rule.place}: {name} has no "{rule.old}"')
            tree[files[0]] = text
    return tree
