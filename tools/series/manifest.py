# SPDX-License-Identifier: GPL-2.0
"""Reading manifest.toml, and giving each of the checkout's files to one patch."""

import re
import subprocess
import tempfile
import tomllib
from dataclasses import dataclass, field
from pathlib import Path

HERE = Path(__file__).parent


class ManifestError(Exception):
    pass


@dataclass
class Patch:
    """Its changes are a mail's, which brings its own message, or a diff's, and new files."""

    message: str = ""
    mail: Path | None = None
    diff: Path | None = None
    # Where each new file is in the checkout, by its place upstream.
    files: dict[Path, Path] = field(default_factory=dict)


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


def read(project: str) -> list[Patch]:
    series = tomllib.loads((HERE / "manifest.toml").read_text())[project]
    patches: list[Patch] = []
    claims = dict.fromkeys(expand(series.get("omit", "")), Patch())
    for entry in series["patch"]:
        if "mails" not in entry:
            diff = HERE / "diffs" / f"{entry['diff']}.diff" if "diff" in entry else None
            patches.append(Patch(message=entry["message"], diff=diff))
        elif mails := sorted(Path().glob(entry["mails"])):
            patches += [Patch(mail=mail) for mail in mails]
        else:
            raise ManifestError(f"there is no {entry['mails']}")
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
        claims[name].files[place] = source
        unused.discard(name)
    if unused:
        raise ManifestError(f"there is no {min(unused)}")
    return patches
