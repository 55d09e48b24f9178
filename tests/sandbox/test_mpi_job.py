"""The whole way through, on each Slurm that Debian has."""

import time

import pytest

from muster.aws.instances import instances_of
from tests.sandbox.site import EXAMPLES, opened, until

IDLE_SECONDS = 60


@pytest.mark.parametrize(
    ("release", "slurm"),
    [("bookworm", "22.05"), ("trixie", "24.11"), pytest.param("forky", "26.05", marks=pytest.mark.slow)],
)
def test_slurm_launches_nodes_for_an_mpi_job_and_ends_them_when_idle(tmp_path, release, slurm):
    with opened(tmp_path, release) as site:
        site.muster("up", EXAMPLES / "hello.yaml")
        account = site.account()

        def compute():
            return [instance for instance in instances_of(account, "hello") if instance.role == "compute"]

        assert slurm in site.run("hello", "sinfo", "--version")
        assert compute() == []

        site.run("hello", "mpicc -x c - -o sum", input=(EXAMPLES / "sum.c").read_text())
        site.run(
            "hello", "sbatch", "--wait", "-N2", "--ntasks-per-node=2", "-o", "out", "--wrap", "mpirun ./sum; date +%s"
        )
        *output, finished = site.run("hello", "cat", "out").splitlines()
        assert sorted(output) == [
            "rank 0 of 4 on cpu-dy-c6i-1",
            "rank 1 of 4 on cpu-dy-c6i-1",
            "rank 2 of 4 on cpu-dy-c6i-2",
            "rank 3 of 4 on cpu-dy-c6i-2",
            f"sum {sum(range(1_000_001))}",
        ]
        assert [instance.type for instance in compute()] == ["c6i.xlarge"] * 2

        until(lambda: len(compute()) < 2)
        assert time.time() - int(finished) >= IDLE_SECONDS - 1
        until(lambda: not compute())
        actions = {call["action"] for call in site.calls()}
        assert {"ec2:CreateFleet", "ec2:TerminateInstances", "route53:ChangeResourceRecordSets"} <= actions

        site.muster("down", "hello")
        assert site.sandbox is None
