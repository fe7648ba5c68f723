# SPDX-License-Identifier: GPL-2.0
"""Taking from the manual what a tree does not have yet."""

import re

from manifest import ManifestError, Tree

PAGES = "Documentation/infiniband/rox/"
LINK = re.compile(r":doc:`(?:([^`<]*?)\s*<)?([\w-]+)>?`")
HEADING = re.compile(r"(.+)\n([=-])\2+")


def without(text: str, old: re.Pattern[str]) -> str:
    """Removes the sections whose title is `old`, or else the paragraphs that have it."""
    paragraphs = text.rstrip("\n").split("\n\n")
    kept, ends = [], ""
    for paragraph in paragraphs:
        if (heading := HEADING.fullmatch(paragraph)) and heading[2] in (ends or "=-"):
            ends = "=" + heading[2] if old.fullmatch(heading[1]) else ""
        if not ends:
            kept.append(paragraph)
    if kept == paragraphs:
        kept = [it for it in paragraphs if not old.search(it)]
    return "\n\n".join(kept) + "\n"


def unlink(tree: Tree) -> Tree:
    """Makes plain text of the links to absent pages, and takes those out of the index."""

    def exists(page: str) -> bool:
        return f"{PAGES}{page}.rst" in tree

    def replace(link: re.Match[str]) -> str:
        if not exists(link[2]) and not link[1]:
            raise ManifestError(f"{file} has {link[0]} before that page is added")
        return link[0] if exists(link[2]) else link[1]

    tree = dict(tree)
    for file in [it for it in tree if it.startswith(PAGES)]:
        tree[file] = LINK.sub(replace, tree[file])
    if exists("index"):
        index = f"{PAGES}index.rst"
        text = re.sub(r"(?m)^   ([\w-]+)\n", lambda it: it[0] * exists(it[1]), tree[index])
        # A group with no page goes too.
        tree[index] = re.sub(r"\n\w+\n=+\n\n\.\. toctree::\n.*\n+?(?=\n\w|\Z)", "", text)
    return tree
