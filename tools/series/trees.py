# SPDX-License-Identifier: GPL-2.0
"""The files after each patch, which are found by taking the patches away from the last."""

import re
import subprocess
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import cuts
import manual
import prune
import selftests
from manifest import HERE, ManifestError, Patch, Tree


def rustfmt(file: str, text: str) -> str:
    result = subprocess.run(
        ["rustfmt", "--edition=2021"], input=text, capture_output=True, text=True, check=False
    )
    if result.returncode:
        raise ManifestError(f"a cut has spoilt {file}:\n{result.stderr}")
    return cuts.wrap_comments(result.stdout)


def tidy(file: str, text: str) -> str:
    return (
        rustfmt(file, text) if file.endswith(".rs") else re.sub(r" +\n", "\n", text.rstrip() + "\n")
    )


def formatted(tree: Tree, before: Tree) -> Tree:
    changed = [it for it, text in tree.items() if text != before[it]]
    with ThreadPoolExecutor() as pool:
        return tree | dict(zip(changed, pool.map(lambda it: tidy(it, tree[it]), changed)))


def backwards(project: str, patches: list[Patch]) -> Iterator[Tree]:
    """Yields the tree after each patch, beginning with the last."""
    tree = {place: source.read_text() for it in patches for place, source in it.files.items()}
    implicit = prune.implicit_imports(tree)
    # The first cut has no patch, so what it takes is in no posting.
    last = Patch(cut=HERE / "cuts" / "compat.cut" if project == "linux" else None)
    for count, patch in zip(range(len(patches), 0, -1), [last, *reversed(patches)]):
        if patch.cut:
            tree = formatted(cuts.apply(patch.cut, tree), tree)
        tree = {place: text for place, text in tree.items() if place not in patch.files}
        earlier = (it for it in patches[:count] if it.posting == patch.posting)
        ahead = [name for it in earlier for name in it.ahead]
        if patch.cut or patch.ahead:
            tree = formatted(prune.prune(tree, ahead, implicit), tree)
        tree = manual.unlink(selftests.prune(tree, ahead))
        yield tree
