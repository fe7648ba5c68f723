#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""Usage: generate.py PROJECT UPSTREAM_TREE OUTPUT_DIRECTORY

Commits a project's patches on the few upstream files that they change, and has git
format them. Runs at the checkout's top, with the author in git's environment variables.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from itertools import groupby
from pathlib import Path

import manifest
import trees
from manifest import Patch, Posting

CREDIT = "Assisted-by: LLM"


def git(*arguments: str | Path, text: str = "") -> str:
    return subprocess.check_output(["git", *arguments], input=text, text=True)


def copy(source: Path, place: Path) -> None:
    place.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, place)


def message_and_diff(patch: Patch, top: Path) -> tuple[str, str]:
    if patch.mail:
        body, diff = Path(".git/body"), Path(".git/diff")
        headers = git("mailinfo", body, diff, text=(top / patch.mail).read_text())
        subject = dict(line.split(": ", 1) for line in headers.splitlines() if line)["Subject"]
        return f"{subject}\n\n{body.read_text()}", diff.read_text()
    author = f"{os.environ['GIT_AUTHOR_NAME']} <{os.environ['GIT_AUTHOR_EMAIL']}>"
    changes = "".join(it.read_text() for it in patch.diffs).replace("@AUTHOR@", author)
    return f"{patch.message}\n\n{CREDIT}", changes


def commit(message: str) -> None:
    git("add", "--all", "--force")
    git("commit", "--quiet", "--file=-", text=message)


def format_posting(project: str, posting: Posting, count: int, output: Path) -> None:
    """Writes the last `count` commits, and a cover letter."""
    cover = Path(".git/cover")
    cover.write_text(posting.cover)
    options = ["--signoff"] if os.environ["SIGNOFF"] == "1" else []
    options += ["--subject-prefix", "PATCH" if project == "linux" else f"PATCH {project}"]
    options += ["--cover-letter", "--cover-from-description=subject", f"--description-file={cover}"]
    options += ["--no-renames", "--no-signature", "--zero-commit"]
    output.mkdir(parents=True, exist_ok=True)
    for name in git("format-patch", *options, f"-{count}").splitlines():
        shutil.move(name, output / f"{posting.prefix}{name}")


def generate(project: str, upstream: Path, output: Path) -> None:
    top = Path.cwd()
    patches = manifest.read(project)
    sources = {place: top / source for it in patches for place, source in it.files.items()}
    after = [{}, *reversed(list(trees.backwards(project, patches)))]
    with tempfile.TemporaryDirectory() as repository:
        os.chdir(repository)
        git("init", "--quiet")
        changes = [message_and_diff(patch, top) for patch in patches]

        for line in git("apply", "--numstat", text="".join(d for _, d in changes)).splitlines():
            name = line.split("\t")[2]
            copy(upstream / name, Path(name))
        commit("Upstream")

        for posting, group in groupby(range(len(patches)), lambda it: patches[it].posting):
            for index in (indices := list(group)):
                message, diff = changes[index]
                git("apply", "--allow-empty", text=diff)
                for place, text in after[index + 1].items() - after[index].items():
                    copy(sources[place], Path(place))
                    Path(place).write_text(text)
                commit(message)
            format_posting(project, posting, len(indices), output)


if __name__ == "__main__":
    try:
        generate(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]))
    except manifest.ManifestError as error:
        sys.exit(f"rox: the {sys.argv[1]} series: {error}")
    except subprocess.CalledProcessError as error:
        sys.exit(f"rox: git {error.cmd[1]} failed for the {sys.argv[1]} series")
