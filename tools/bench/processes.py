# SPDX-License-Identifier: GPL-2.0
"""Running other programs, with a limit on every wait."""

import shlex
import subprocess
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

TIMEOUT_SECONDS = 90
RETRY_SECONDS = 0.02

Process = subprocess.Popen[str]


class BenchError(Exception):
    """A step failed, so there is no figure to trust."""


def execute(*command: str, stdin: str = "", seconds: float = 0) -> str:
    """Run a command that should take about so many seconds, and return its output."""
    try:
        done = subprocess.run(command, input=stdin, capture_output=True, text=True, check=False,
                              timeout=TIMEOUT_SECONDS + seconds)
    except subprocess.TimeoutExpired:
        raise BenchError(f"{shlex.join(command)}: timed out") from None
    if done.returncode:
        raise BenchError(f"{shlex.join(command)}: {(done.stderr or done.stdout).strip()}")
    return done.stdout


def spawn(cleanup: ExitStack, *command: str) -> Process:
    """Start a command. Closing cleanup ends it."""
    process = cleanup.enter_context(subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ))
    cleanup.callback(process.kill)
    return process


def failure(process: Process, what: str) -> BenchError:
    """Stop a process, and describe what went wrong with its own words."""
    process.kill()
    return BenchError(f"{what}:\n{process.communicate()[0]}")


def finish(process: Process, role: str) -> str:
    """Wait for a process to succeed, and return its output."""
    try:
        output, _ = process.communicate(timeout=TIMEOUT_SECONDS)
    except subprocess.TimeoutExpired:
        raise failure(process, f"the {role} timed out") from None
    if process.returncode:
        raise BenchError(f"the {role} exited with {process.returncode}:\n{output}")
    return output


def wait_until(condition: Callable[[], object], process: Process | None = None) -> bool:
    """Tell whether a condition came true in time, and before the process ended."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        if time.monotonic() > deadline or (process and process.poll() is not None):
            return False
        time.sleep(RETRY_SECONDS)
    return True


def wait_for_listener(server: Process, port: int) -> None:
    """Wait until a server has a TCP port, without using up its one connection."""
    table = Path(f"/proc/{server.pid}/net/tcp")
    entry = f":{port:04X} 00000000:0000 0A "
    if not wait_until(lambda: table.exists() and entry in table.read_text(), server):
        raise failure(server, "the server did not listen")
