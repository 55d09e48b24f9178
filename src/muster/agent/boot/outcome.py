"""Telling whoever waits for this node how its boot went."""

from __future__ import annotations

import contextlib
import json
import urllib.request

from muster.agent import layout
from muster.agent.boot.node import Node
from muster.agent.boot.system import BootError, log, succeeds, tail, wait_for, write
from muster.agent.manifest import BOOT_FAILURE_KEY

# A signal may be 4,096 bytes in all, and JSON can spell a character in six.
_REASON_CHARACTERS = 600


def succeed(node: Node) -> None:
    log.info("ready")
    if node.first_boot:
        layout.BOOTED.touch()
        _signal(node, "SUCCESS", "ready")


def fail(node: Node, step: str, fault: Exception) -> None:
    expected = isinstance(fault, BootError)
    cause = " ".join((str(fault) if expected else f"{step}: {fault!r}").split())
    log.error("boot failed: %s", cause, exc_info=not expected)
    evidence = (fault.evidence if isinstance(fault, BootError) else "") or tail(layout.BOOT_LOG)
    report = "\n".join([cause, *evidence.splitlines()[-30:], ""])
    # Each way of telling may be broken by the very fault that it tells of. The console has the cause regardless.
    if not node.is_head:
        with contextlib.suppress(OSError):
            if layout.BOOT_FAILURES.is_dir():
                write(layout.BOOT_FAILURES / node.instance_id, report)
        succeeds("poweroff")
    elif node.first_boot:
        with contextlib.suppress(Exception):
            key = f"{node.manifest.fleet.prefix}/{BOOT_FAILURE_KEY}"
            node.client("s3").put_object(Bucket=node.release.bucket, Key=key, Body=report.encode())
        _signal(node, "FAILURE", cause)


def _signal(node: Node, status: str, reason: str) -> None:
    if not node.launch.signal_url:
        return
    body = json.dumps({"Status": status, "Reason": reason[:_REASON_CHARACTERS], "UniqueId": "head", "Data": ""})
    # The URL is signed for an empty content type.
    request = urllib.request.Request(node.launch.signal_url, body.encode(), {"Content-Type": ""}, method="PUT")

    def send() -> bool:
        try:
            urllib.request.urlopen(request, timeout=20).close()
        except OSError as fault:
            log.error("could not signal CloudFormation: %s", fault)
            return False
        return True

    wait_for(send, 120, slowest=15)
