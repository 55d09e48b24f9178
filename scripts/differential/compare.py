"""Whether two verdicts on one file agree, error by error."""

import json
import re
from collections.abc import Sequence
from typing import NamedTuple

from muster.findings import Finding
from muster.rules import find_rules
from scripts.differential.deliberate import MUSTER_ONLY, PEER_ONLY

SCHEMA, CRASH = "ConfigSchemaValidator", "stops"
"""Two ways in which the peer gives one error and looks no further."""


class Outcome(NamedTuple):
    peer_passes: bool
    explained: list[str]
    unexplained: list[str]

    @property
    def verdict(self) -> str:
        if self.unexplained or self.explained:
            return "differ, unexplained" if self.unexplained else "differ deliberately"
        return "both pass" if self.peer_passes else "both refuse"


def peer_errors(output: str) -> list[tuple[str, str]]:
    """Each error's validator and message."""
    try:
        answer = json.loads(output)
    except ValueError:
        return [(CRASH, output)]
    if answer["message"].startswith("Request would have succeeded"):
        return []
    errors = [each for each in answer.get("configurationValidationErrors", ()) if each["level"] == "ERROR"]
    return [(each["type"], each["message"]) for each in errors] or [(CRASH, answer["message"])]


def compare(theirs: Sequence[tuple[str, str]], findings: Sequence[Finding]) -> Outcome:
    """An error of one tool is matched by an error of the other whose rule is an alias of the validator."""
    ours = [finding for finding in findings if finding.level == "error"]
    rules = {finding.rule for finding in ours}
    matched = {rule.id for validator, _ in theirs for rule in find_rules(validator)}
    stopped = any(validator in (SCHEMA, CRASH) for validator, _ in theirs)
    lone = [
        ("peer", PEER_ONLY, validator, message)
        for validator, message in theirs
        if not (ours if stopped else rules & {rule.id for rule in find_rules(validator)})
    ]
    lone += [
        ("muster", MUSTER_ONLY, each.rule, each.message) for each in ours if not stopped and each.rule not in matched
    ]
    outcome = Outcome(not theirs, [], [])
    for who, table, name, message in lone:
        reasons = (each for each in table if each.name == name and re.search(each.message, message))
        if any(not each.because_of or rules & set(each.because_of) for each in reasons):
            outcome.explained.append(f"only {who}: {name}")
        elif (line := f"only {who}: {name}: {message[:300]}") not in outcome.unexplained:
            outcome.unexplained.append(line)
    return outcome
