# SPDX-License-Identifier: GPL-2.0
"""Reading a Rust "use" declaration, and writing it again with fewer names."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

USE = re.compile(r"((?:pub(?:\(\w+\))? )?use )(.*);", re.DOTALL)


class Leaf(NamedTuple):
    name: str
    path: tuple[str, ...]


class UseTree(NamedTuple):
    """A path, which ends in "::" if it has branches."""

    text: str
    branches: tuple["UseTree", ...] = ()

    def leaves(self, prefix: str = "") -> Iterator[Leaf]:
        for branch in self.branches:
            yield from branch.leaves(prefix + self.text)
        if not self.branches:
            path, _, name = (prefix + self.text).partition(" as ")
            parts = tuple(path.removesuffix("::self").split("::"))
            yield Leaf(name or parts[-1], parts)

    def only(self, wanted: Callable[[Leaf], bool], prefix: str = "") -> "UseTree | None":
        if not self.branches:
            return self if wanted(next(self.leaves(prefix))) else None
        kept = [it for branch in self.branches if (it := branch.only(wanted, prefix + self.text))]
        if len(kept) == 1:
            return UseTree((self.text + kept[0].text).removesuffix("::self"), kept[0].branches)
        return UseTree(self.text, tuple(kept)) if kept else None

    def __str__(self) -> str:
        """In the kernel's vertical style, which the empty comment makes rustfmt keep."""
        if not self.branches:
            return self.text
        end = ",\n}" if self.branches[-1].branches else ", //\n}"
        return self.text + "{\n" + ",\n".join(map(str, self.branches)) + end


def parse(text: str) -> UseTree:
    stack: list[tuple[str, list[UseTree]]] = [("", [])]
    for word in re.findall(r"[\w:]*\{|\}|[\w:*]+(?: as \w+)?", text):
        if word.endswith("{"):
            stack.append((word[:-1], []))
        elif word == "}":
            prefix, branches = stack.pop()
            stack[-1][1].append(UseTree(prefix, tuple(branches)))
        else:
            stack[-1][1].append(UseTree(word))
    return stack[0][1][0]
