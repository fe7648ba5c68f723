# SPDX-License-Identifier: GPL-2.0
"""Removing the Rust that the driver no longer reaches, and the C helpers that it no longer calls.

Paths are resolved through modules and imports. Types are not known, so a method stays if its type
does and anything mentions a method of that name. A cut removes what that wrongly keeps.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import PurePath

import syntax
from imports import Leaf
from manifest import Tree
from syntax import Item
from units import units, without

CRATES = {
    "rox": "drivers/infiniband/sw/rox/rox.rs",
    "null": "rust/rdma/example.rs",
    "rdma": "rust/rdma/lib.rs",
    "roce": "rust/roce/lib.rs",
    "support": "rust/support/lib.rs",
}
DRIVERS = {"rox", "null"}
HELPER = re.compile(r"\b(?:supp|rdma)_helper_(\w+)\(")


@dataclass(eq=False)
class Module:
    file: str
    crate: str
    parent: "Module | None"
    items: list[Item]
    # What each name stands for. Several things may, under different conditions.
    names: dict[str, list["Item | Leaf | Module"]] = field(default_factory=dict)


Thing = tuple[Module, Item | Leaf | Module]


class Reach:
    """What is reachable in a tree."""

    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self.modules: list[Module] = []
        self.live: set[Thing] = set()
        self.pending: list[Thing] = []
        self.resolved: dict[tuple[Module, tuple[str, ...]], list[Thing]] = {}
        # The names of members that live code mentions, by crate and by file.
        self.mentioned: dict[str, set[str]] = defaultdict(set)
        self.roots = {it: self.load(file, it, None) for it, file in CRATES.items() if file in tree}

    def load(self, file: str, crate: str, parent: Module | None) -> Module:
        module = Module(file, crate, parent, syntax.read(self.tree[file]))
        self.modules.append(module)
        directory = PurePath(file).with_suffix("") if parent else PurePath(file).parent
        for item in module.items:
            for leaf in item.use.leaves() if item.use else ():
                module.names.setdefault(leaf.name, []).append(leaf)
            for name in item.names:
                things = module.names.setdefault(name, [])
                if parent and "macro_export" in item.attributes:
                    parent.names[name] = [Leaf(name, (directory.name, name))]
                if item.kind != "mod" or not item.code.endswith(";"):
                    things.append(item)
                    continue
                others = re.findall(r'path = "(.*)"', item.attributes)
                files = [
                    f"{directory}/{name}.rs",
                    *(f"{PurePath(file).parent}/{it}" for it in others),
                ]
                things += [self.load(it, crate, module) for it in files if it in self.tree]
        return module

    def resolve(self, module: Module, path: tuple[str, ...]) -> list[Thing]:
        """What `path` names, and the imports and modules on the way."""
        if (module, path) not in self.resolved:
            self.resolved[module, path] = list(self.walk(module, path))
        return self.resolved[module, path]

    def walk(self, module: Module, path: tuple[str, ...]) -> Iterator[Thing]:
        if not path:
            return
        name, rest = path[0], path[1:]
        starts = {"crate": self.roots[module.crate], "self": module, "super": module.parent}
        if start := starts.get(name) or (
            rest and name not in module.names and self.roots.get(name)
        ):
            yield from self.resolve(start, rest)
        things = module.names.get(name, [])
        # A function may have the name of its module.
        for thing in (rest and [it for it in things if isinstance(it, Module)]) or things:
            if isinstance(thing, Leaf):
                found = [] if thing.path == (name,) else self.resolve(module, thing.path + rest)
                # A variable may have the name of an imported module.
                has_item = any(isinstance(it, Item) for _, it in found)
                if rest or has_item or not self.is_module(module, thing.path):
                    yield from [(module, thing), *found]
            elif not isinstance(thing, Module):
                yield module, thing
            elif rest:
                yield from [(thing, thing), *self.resolve(thing, rest)]

    def is_module(self, module: Module, path: tuple[str, ...]) -> bool:
        found = (it for _, it in self.resolve(module, (*path, "")) if isinstance(it, Module))
        return any(it.file.endswith(f"/{path[-1]}.rs") for it in found)

    def named(self, module: Module, path: tuple[str, ...]) -> list[Thing]:
        """The items that `path` leads to."""
        return [it for it in self.resolve(module, path) if isinstance(it[1], Item)]

    def mark(self, thing: Thing) -> None:
        if thing not in self.live:
            self.live.add(thing)
            self.pending.append(thing)

    def follow(self, module: Module, thing: Item | Leaf | Module) -> None:
        self.mark((module, module))
        if isinstance(thing, Item):
            for key in (module.crate, module.file, ""):
                self.mentioned[key] |= thing.mentioned_members
            for path in thing.paths:
                for found in self.resolve(module, path):
                    self.mark(found)
        elif thing is module:
            if module.parent:
                self.mark((module.parent, module.parent))
            # What generated code and exported macros use cannot be seen.
            if re.search(r"^include!|^#\[macro_export]", self.tree[module.file], re.MULTILINE):
                self.keep(module.file.removesuffix(".rs"), every=True)
            for item in module.items:
                # Tests, and calls of macros that define nothing, stay with their file.
                if not (item.kind or item.names) or "kunit_tests" in item.attributes:
                    self.mark((module, item))

    def keep(self, prefix: str, every: bool = False) -> None:
        """Marks the public items of the files at `prefix`."""
        for module in self.modules:
            if not f"{module.file.removesuffix('.rs')}/".startswith(f"{prefix}/"):
                continue
            shared = ("pub(crate)",) if module.crate in DRIVERS else ("pub",)
            for item in module.items:
                for leaf in item.use.leaves() if item.use and every else ():
                    self.mark((module, leaf))
                for each in (item, *item.members):
                    if not each.use and (every or each.visibility in shared):
                        self.mark((module, item))
                        self.mark((module, each))
                # Each impl of a trait must have what the trait has.
                if item.kind == "trait":
                    self.mentioned[""] |= {name for it in item.members for name in it.names}

    def attach_members(self, module: Module, item: Item) -> None:
        """Marks an impl whose types are live, and the members of it or of a trait that are used."""
        subjects = [it for path in item.subjects for it in self.named(module, path)]
        if not self.live.issuperset(subjects or [(module, item if item.names else module)]):
            return
        # The compiler or another crate calls the members of somebody else's trait.
        is_foreign = item.kind == "impl for" and not self.named(module, item.subjects[0])
        if item.kind != "impl":
            self.mark((module, item))
        for member in item.members:
            is_public = member.visibility == "pub" or item.kind != "impl"
            used = self.mentioned["" if is_public else module.crate]
            if is_foreign or not member.names or member.names[0] in used:
                self.mark((module, item))
                self.mark((module, member))

    def attach_import(self, module: Module, leaf: Leaf) -> None:
        """Marks an import that is never named, as that of a trait for its methods."""
        found = self.named(module, leaf.path)
        traits = (it for _, it in self.live.intersection(found) if isinstance(it, Item))
        methods = {name for trait in traits for it in trait.members for name in it.names}
        if (module, module) in self.live and (not found or methods & self.mentioned[module.file]):
            for thing in [(module, leaf), *self.resolve(module, leaf.path)]:
                self.mark(thing)

    def attach_export(self, module: Module, leaf: Leaf) -> None:
        way = self.resolve(module, (*leaf.path, ""))
        if self.live.intersection(self.named(module, leaf.path) or way[-1:]):
            for thing in [(module, leaf), *way]:
                self.mark(thing)

    def spread(self, implicit: dict[str, set[str]]) -> None:
        every = [(module, item) for module in self.modules for item in module.items]
        owners = [it for it in every if it[1].kind in ("impl", "impl for", "trait")]
        leaves = [(m, it, leaf) for m, it in every if it.use for leaf in it.use.leaves()]
        exports = [(m, leaf) for m, it, leaf in leaves if it.visibility == "pub"]
        unnamed = [(m, leaf) for m, _, leaf in leaves if leaf.name in implicit.get(m.file, ())]
        while self.pending:
            while self.pending:
                self.follow(*self.pending.pop())
            for module, item in owners:
                self.attach_members(module, item)
            for some, attach in (exports, self.attach_export), (unnamed, self.attach_import):
                for module, leaf in some:
                    if (module, leaf) not in self.live:
                        attach(module, leaf)

    def what_is_left(self, module: Module) -> str:
        lines, dead = self.tree[module.file].split("\n"), []
        for item in module.items:
            things = [it for name in item.names for it in module.names[name]]
            if item.use and (left := item.use.only(lambda leaf: (module, leaf) in self.live)):
                if list(left.leaves()) != list(item.use.leaves()):
                    lines[item.unit.head] = f"{item.code}{left};"
                    dead.append(item.unit._replace(top=item.unit.head + 1))
            elif (module, item) in self.live:
                dead += [it.unit for it in item.members if (module, it) not in self.live]
            elif not any(isinstance(it, Module) and (it, it) in self.live for it in things):
                dead.append(item.unit)
        return without(lines, dead) if dead else self.tree[module.file]


def implicit_imports(tree: Tree) -> dict[str, set[str]]:
    """The names that each file imports for itself, and never mentions."""
    implicit = {}
    for file in (it for it in tree if it.endswith(".rs")):
        found = syntax.read(tree[file])
        named = {path[0] for item in found for it in (item, *item.members) for path in it.paths}
        uses = (it.use for it in found if it.use and it.code == "use ")
        names = {leaf.name for use in uses for leaf in use.leaves() if not leaf.name.islower()}
        implicit[file] = names - named
    return implicit


def prune_helpers(tree: Tree, crate: str) -> None:
    """Removes the helpers and the bindings of the C functions that a crate does not call."""
    rust = " ".join(text for file, text in tree.items() if re.match(f"rust/{crate}/.*[.]rs", file))
    called = set(re.findall(r"bindings::(\w+)", rust))
    for file in [it for it in tree if it.startswith(f"rust/{crate}/helpers/")]:
        lines = tree[file].split("\n")
        found = (
            (it, HELPER.search("\n".join(lines[it.head : it.end])))
            for it in units(lines, 0, len(lines))
        )
        if dead := [unit for unit, name in found if name and name[1] not in called]:
            tree[file] = without(lines, dead)
        if dead and not HELPER.search(tree[file]):
            del tree[file]
            path = PurePath(file)
            main = str(path.with_stem("helpers"))
            tree[main] = tree[main].replace(f'#include "{path.name}"\n', "")

    def allow(line: re.Match[str]) -> str:
        names = re.split(r"\|(?![^()]*\))", line[2])
        used = [it for it in names if re.search(rf"\b{it}\b", " ".join(called)) or "helper" in it]
        return f"{line[1]}{'|'.join(used)}\n" if used else ""

    if (file := f"rust/{crate}/bindgen_parameters") in tree:
        tree[file] = re.sub(r"(--allowlist-function )(.*)\n", allow, tree[file])


def prune(tree: Tree, ahead: list[str], implicit: dict[str, set[str]]) -> Tree:
    """Keeps what the driver reaches, and the public items of the modules in `ahead`."""
    reach = Reach(tree)
    for name in reach.roots.keys() & DRIVERS:
        reach.mark((reach.roots[name], reach.roots[name]))
    for prefix in ahead:
        reach.keep(prefix)
    reach.spread(implicit)

    sources = tuple(f"{PurePath(it).parent}/" for it in CRATES.values())
    left = {
        it: text for it, text in tree.items() if not (it.startswith(sources) and it.endswith(".rs"))
    }
    left |= {it.file: reach.what_is_left(it) for it in reach.modules if (it, it) in reach.live}
    prune_helpers(left, "rdma")
    prune_helpers(left, "support")
    return left
