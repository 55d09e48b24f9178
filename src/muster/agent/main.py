"""`muster-agent boot`, `muster-agent fleet ...` and `muster-agent update ...`."""

from __future__ import annotations

import json
import os
import sys

from muster.agent import layout


def main() -> int:
    command, *arguments = sys.argv[1:] or [""]
    if layout.LAUNCH.exists():
        os.environ.update(layout.proxy_variables(json.loads(layout.LAUNCH.read_text()).get("proxy", "")))
    if command == "boot":
        from muster.agent.boot import boot

        return boot()
    if command == "fleet":
        from muster.agent import fleet

        if arguments == ["run"]:
            _write_output_to(layout.FLEET_LOG)
        return fleet.main(arguments)
    if command == "update":
        from muster.agent import update

        return update.main(arguments)
    print("usage: muster-agent boot | fleet ... | update ...", file=sys.stderr)
    return 2


def _write_output_to(log: os.PathLike[str]) -> None:
    # systemd can do this only from version 240, which RHEL 8 and Amazon Linux 2 lack.
    descriptor = os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o640)
    for stream in (1, 2):
        os.dup2(descriptor, stream)
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
