"""Ask a real slurmctld what it makes of some lines, inside the sandbox's image and namespaces of its own."""

import json
import os
import socket
import subprocess
import sys
import threading
from pathlib import Path

from muster.sandbox import namespaces

_BASE = """\
ClusterName=test
SlurmctldHost=localhost
AuthType=auth/none
CredType=cred/none
StateSaveLocation=/tmp
SlurmctldPidFile=/tmp/pid
MailProg=/bin/true
NodeName=n1 CPUs=2 State=CLOUD
PartitionName=main Nodes=n1 Default=YES
"""
_STARTED = "Running as primary controller"
_PATIENCE = 120


def try_out(image, folder, additions):
    """For each addition to a small slurm.conf: whether slurmctld started, and its log."""
    (folder / "additions").write_text(json.dumps(additions))
    (folder / "passwd").write_text("root:x:0:0::/:/bin/sh\n")
    (folder / "group").write_text("root:x:0:\n")
    (folder / "hosts").write_text("127.0.0.1 localhost\n")
    # It goes by the name that it is called by.
    (folder / "slurmctld").symlink_to("/usr/sbin/slurmctld-wlm")
    with (folder / "log").open("wb") as log:
        process = namespaces.spawn([sys.executable, __file__, str(image), str(folder)], log=log, env={})
    try:
        status = process.wait()
    finally:
        process.kill()
    assert status == 0, (folder / "log").read_text()
    return json.loads((folder / "results").read_text())


def _start(addition):
    for state in Path("/tmp").iterdir():
        if state.is_file():
            state.unlink()
    Path("/etc/slurm.conf").write_text(f"{_BASE}{addition}\n")
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "start_new_session": True}
    with subprocess.Popen(["/etc/slurmctld", "-D", "-i"], env={"SLURM_CONF": "/etc/slurm.conf"}, **options) as daemon:
        watchdog = threading.Timer(_PATIENCE, os.killpg, (daemon.pid, 9))
        watchdog.start()
        log = ""
        for line in daemon.stdout:
            log += line
            if _STARTED in line or "fatal:" in line:
                break
        watchdog.cancel()
        os.killpg(daemon.pid, 9)
    return _STARTED in log, log


def _inside(image, folder):
    # The resolver finds no IPv4 address for any name on a host that has only 127.0.0.1.
    prepare = """ip link set lo up; ip address add 10.0.0.1/32 dev lo
        mount --bind "$2" "$1/etc"; mount --rbind /dev "$1/dev"; mount -t proc proc "$1/proc"; mount -t tmpfs - "$1/tmp"
    """
    subprocess.run(["sh", "-ec", prepare, "sh", image, folder], check=True)
    socket.sethostname("localhost")
    if not namespaces.has_several_users():
        namespaces.forgive_changes_of_owner()
    os.chroot(image)
    os.chdir("/")
    Path("/etc/results").write_text(
        json.dumps([_start(each) for each in json.loads(Path("/etc/additions").read_text())])
    )


if __name__ == "__main__":
    _inside(*sys.argv[1:])
