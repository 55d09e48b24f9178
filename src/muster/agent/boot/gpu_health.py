"""A test of a job's GPUs before it starts. When a prolog fails, Slurm drains the node and requeues the job."""

from __future__ import annotations

from muster.agent import layout
from muster.agent.boot import services
from muster.agent.boot.node import Node
from muster.agent.boot.system import BootError, which, write

_SWITCH = "/etc/muster/check-gpus"

# All nodes share the folder of prologs, so a file on the node says whether it is to be tested.
PROLOG = f"""\
#!/bin/bash
[[ -e {_SWITCH} && $SLURM_JOB_GPUS ]] || exit 0
exec >>{layout.GPU_HEALTH_LOG} 2>&1
PATH=/usr/local/bin:/usr/bin:/bin
echo "$(date -Is) job $SLURM_JOB_ID, GPUs $SLURM_JOB_GPUS"
exec dcgmi diag --gpuList "$SLURM_JOB_GPUS" --run 2
"""


def prepare(node: Node) -> None:
    if node.is_head and any(setup.gpu_health_check for setup in node.manifest.compute.values()):
        write(layout.SLURM_ETC / "scripts/prolog.d/90_gpu_health", PROLOG, 0o755)
    if node.setup.gpu_health_check:
        if not which("dcgmi"):
            raise BootError("the GPU health check needs NVIDIA's DCGM, which the image lacks")
        services.start("nvidia-dcgm")
        write(_SWITCH, "")
