"""On a compute node: powers it off, which terminates it, when it is idle and its head node is gone for good.

While a job runs it sleeps on one of the job's processes, and does nothing at all.
"""

from __future__ import annotations

import logging
import os
import select
import subprocess
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from muster.agent import layout
from muster.agent.fleet import timing

HEARTBEAT = layout.SHARED / "muster/heartbeat"

log = logging.getLogger(__name__)


def watch() -> int:
    await_abandonment()
    log.info("no heartbeat from the head node in %d idle seconds: powering off", timing.HEAD_GONE)
    # An orderly shutdown would hang on the head node's NFS exports.
    return subprocess.call(["systemctl", "poweroff", "--force"])


def await_abandonment() -> None:
    """Beats are compared with each other and never with a clock, so the two hosts need not agree on the time."""
    last, silence = None, 0
    while silence < timing.HEAD_GONE:
        time.sleep(timing.WATCH)
        if (task := find_task()) is not None:
            await_exit(task)
            silence = 0
            continue
        beat = read_heartbeat()
        silence = silence + timing.WATCH if beat in (None, last) else 0
        last = beat or last


def read_heartbeat(path: Path = HEARTBEAT) -> bytes | None:
    try:
        return subprocess.run(["cat", str(path)], capture_output=True, timeout=timing.NFS_TIMEOUT).stdout or None
    except subprocess.TimeoutExpired:
        return None


def find_task(proc: Path = Path("/proc")) -> int | None:
    """A process of a job. A slurmstepd is no sign of one, since it waits for ever to report to a lost controller."""
    processes = list(_processes(proc))
    steps = {pid for pid, _, command in processes if command.startswith(b"slurmstepd:") and b".extern" not in command}
    return next((pid for pid, parent, _ in processes if parent in steps), None)


def _processes(proc: Path) -> Iterator[tuple[int, int, bytes]]:
    for folder in proc.glob("[0-9]*"):
        with suppress(OSError):
            name, _, rest = (folder / "stat").read_bytes().rpartition(b") ")
            state, parent = rest.split()[:2]
            # Reading the command line of a process that hangs on NFS can hang too.
            command = (folder / "cmdline").read_bytes() if b"(slurmstepd" in name else b""
            if state != b"Z":
                yield int(folder.name), int(parent), command


def await_exit(pid: int) -> None:
    # Without pidfd_open, which came in Linux 5.3, this returns at once and the caller looks again later.
    with suppress(AttributeError, OSError):
        process = os.pidfd_open(pid)
        try:
            select.select([process], [], [])
        finally:
            os.close(process)
