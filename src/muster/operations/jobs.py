"""How a job ended, from its line in Slurm's completion log."""

import re
from collections.abc import Sequence

import msgspec

from muster.operations.causes import BY_ID, Cause
from muster.operations.logs import Line

_ENDS = {
    "FAILED": Cause("job-failed", "the job's own commands failed", "read its output file"),
    "TIMEOUT": Cause("job-failed", "the job reached its time limit", "raise --time"),
    "NODE_FAIL": Cause("job-failed", "a node failed under the job", "submit it again, with --requeue"),
    "BOOT_FAIL": Cause("job-failed", "a node of the job failed to boot", "see `muster why NAME`"),
    "OUT_OF_MEMORY": BY_ID["out-of-memory"],
}
# The job's name comes before its state, and is the user's to choose.
_RECORD = re.compile(r"JobId=(\d+) .* JobState=(\w+) Partition=(\S+) .* NodeList=(\S+) .* ExitCode=(\d+):(\d+)")


class Ended(msgspec.Struct, frozen=True):
    state: str
    queue: str
    nodes: str
    ending: str
    line: Line

    @property
    def cause(self) -> Cause | None:
        return _ENDS.get(self.state)


def ended(lines: Sequence[Line], job: str) -> Ended | None:
    """Its latest record: a job that was requeued has several."""
    array, _, task = job.partition("_")
    for line in reversed(lines):
        record = _RECORD.match(line.message) if line.log == "slurm_jobcomp" else None
        if record and (record[1] == job or f" ArrayJobId={array} ArrayTaskId={task} " in line.message):
            ending = f"signal {record[6]}" if int(record[6]) else f"exit code {record[5]}"
            return Ended(record[2], record[3], record[4], ending, line)
    return None
