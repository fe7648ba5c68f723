# SPDX-License-Identifier: GPL-2.0
"""Reading manifest.toml and the postings, and giving each of the checkout's files to one patch."""

import re
import subprocess
import tempfile
import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).parent

# The text of each of a project's own files, by its place upstream.
Tree = dict[str, str]


class ManifestError(Exception):
    pass


class Posting(NamedTuple):
    # Begins the name of each of its mails.
    prefix: str
    cover: str


@dataclass
class Patch:
    posting: Posting = Posting("", "")
    message: str = ""
    # A patch of tools/patches, which brings its own message.
    mail: Path | None = None
    diffs: list[Path] = field(default_factory=list)
    cut: Path | None = None
    ahead: list[str] = field(default_factory=list)
    # Where each file that it adds is in the checkout, by its place upstream.
    files: dict[str, Path] = field(default_factory=dict)


def expand(names: str) -> list[str]:
    """Splits at white space, and expands braces as the shell does."""
    words = []
    for word in names.split():
        if braces := re.fullmatch(r"(.*)\{([^{}]*)\}(.*)", word):
            before, choices, after = braces.groups()
            words += expand(" ".join(before + each + after for each in choices.split(",")))
        else:
            words.append(word)
    return words


def list_files(tree: Path, roots: list[str]) -> list[Path]:
    """What git would not ignore, whether or not it is committed or the tree is a clone."""
    with tempfile.TemporaryDirectory() as empty:
        subprocess.run(["git", "init", "-q", "--bare", empty], check=True)
        git = ["git", "--git-dir", empty, "--work-tree=.", "-C", str(tree)]
        ignored = ["--exclude-standard", f"--exclude-from={Path('.gitignore').absolute()}"]
        names = subprocess.check_output(
            [*git, "ls-files", "-z", "--others", *ignored, *roots], text=True
        )
    return [Path(name) for name in names.split("\0") if name]


def names_of(file: Path) -> list[str]:
    """The names that can claim a file, the most specific first."""
    return [str(path) for path in (file, file.with_suffix(""), *file.parents)]


def read_patches(posting: Posting, entry: dict[str, str]) -> list[Patch]:
    if "mails" in entry:
        if mails := [mail for it in expand(entry["mails"]) for mail in sorted(Path().glob(it))]:
            return [Patch(posting, mail=mail) for mail in mails]
        raise ManifestError(f"there is no {entry['mails']}")
    diffs = [HERE / "diffs" / f"{it}.diff" for it in expand(entry.get("diffs", ""))]
    cut = HERE / "cuts" / f"{entry['cut']}.cut" if "cut" in entry else None
    return [Patch(posting, entry["message"], None, diffs, cut, expand(entry.get("ahead", "")))]


def read(project: str) -> list[Patch]:
    series = tomllib.loads((HERE / "manifest.toml").read_text())[project]
    patches: list[Patch] = []
    claims = dict.fromkeys(expand(series.get("omit", "")), Patch())
    names = series["postings"].split()
    for number, title in enumerate(names, 1):
        table = tomllib.loads((HERE / "postings" / f"{title}.toml").read_text())
        posting = Posting(f"{number:02}-{title}-" if len(names) > 1 else "", table["cover"])
        for entry in table["patch"]:
            patches += read_patches(posting, entry)
            claims |= dict.fromkeys(expand(entry.get("files", "")), patches[-1])

    for mail in Path("tools/patches", project).glob("*.patch"):
        if all(patch.mail != mail for patch in patches):
            raise ManifestError(f"no patch has {mail}")

    tree = Path(series["tree"])
    files = {file: tree / file for file in list_files(tree, series["roots"].split())}
    files |= {Path(place): Path(source) for place, source in series.get("copies", {}).items()}
    unused = set(claims)
    for place, source in files.items():
        name = next((name for name in names_of(place) if name in claims), None)
        if name is None:
            raise ManifestError(f"no patch has {source}")
        claims[name].files[str(place)] = source
        unused.discard(name)
    if unused:
        raise ManifestError(f"there is no {min(unused)}")
    return patches
