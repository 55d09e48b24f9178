"""Where things are on a node."""

from pathlib import Path

SLURM = Path("/opt/slurm")
SLURM_BIN = SLURM / "bin"
SLURM_ETC = SLURM / "etc"

AGENT = Path("/opt/muster/bin/muster-agent")
"""Runs the zipapp with a Python that has boto3."""
LAUNCH = Path("/etc/muster/launch.json")
"""What the user data told this node."""
STATE = Path("/var/lib/muster")
RUN = Path("/run/muster")
LOGS = Path("/var/log/muster")

SHARED = Path("/opt/parallelcluster/shared")
MANIFEST = SHARED / "muster/manifest.json"
"""The manifest with its deferred values filled in. The head node writes it; every node reads it."""
ASSIGNMENTS = SHARED / "muster/nodes"
"""A file for each compute instance, named by its id, that holds its Slurm node name."""
BOOT_FAILURES = SHARED / "muster/failures"
"""A file for each compute instance that failed to boot, named by its id: the cause, then its last log lines."""
