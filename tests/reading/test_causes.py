"""One mistake is one finding, and hides only what depends on it."""

import re
from pathlib import Path

import pytest

from muster.errors import MusterError
from muster.facts import Facts
from muster.findings import error
from muster.operations.check import review
from tests.reading.sample import QUEUE, RESOURCE, SOUND, brief, changed, in_queue

CASES = sorted((Path(__file__).parent / "cases").glob("*.yaml"))
THIRTY = SOUND + "          MinCount: 30\n"
LUSTRE = SOUND + "SharedStorage:\n  - Name: s\n    MountDir: /s\n    StorageType: FsxLustre\n"


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.stem)
def test_mistakes_that_users_met(case):
    expected = re.findall(r"(?m)^# expect: (\w+)(?: at (\S+))?", case.read_text())
    found = [(level, path) for level, _, path in brief(review(case, name="demo"))]
    assert expected
    assert {each for each in expected if each[0] != "clean"} <= set(found)
    assert sorted(each for each in found if each[0] == "error") == sorted(e for e in expected if e[0] == "error")


@pytest.mark.parametrize(
    ("content", "path", "fix"),
    [
        (changed("MaxCount: 20", "MaxCont: 40", THIRTY), f"{RESOURCE}.MaxCont", "did you mean MaxCount?"),
        (changed("MaxCount: 20", "MaxCount: lots", THIRTY), f"{RESOURCE}.MaxCount", "digits"),
        (changed("MaxCount: 20", "Count: 40", THIRTY), f"{RESOURCE}.Count", "did you mean MaxCount?"),
        (
            changed("          MaxCount: 20\n", "", THIRTY) + "      MaxCount: 40\n",
            f"{QUEUE}.MaxCount",
            "into an item of ComputeResources",
        ),
        (changed("  Networking:\n    SubnetId", "  SubnetId"), "HeadNode.SubnetId", "move it under Networking"),
        (changed("    SubnetId", "  SubnetId"), "HeadNode.SubnetId", "move it under Networking"),
        (changed("  Ssh:\n", ""), "HeadNode.Networking.KeyName", "move it under HeadNode.Ssh"),
        (changed("SubnetIds:\n          -", "SubnetId:"), f"{QUEUE}.Networking.SubnetId", "SubnetIds, with a list"),
        (changed("InstanceType: c5.large", "Instances: c5.large"), f"{RESOURCE}.Instances", "[InstanceType: c5.large]"),
        (changed("InstanceType: c5.large", "InstanceType: [c5.large]"), f"{RESOURCE}.InstanceType", "one value"),
        (changed("    - Name: main", "      Name: main"), "Scheduling.SlurmQueues", "dash"),
        (SOUND + "  SharedStorage: []\n", "Scheduling.SharedStorage", "top level"),
        (LUSTRE + "    StorageCapacity: 1200\n", "SharedStorage[0].StorageCapacity", "move it under FsxLustreSettings"),
        (
            changed("FsxLustre", "Efs", LUSTRE) + "    Encrypted: true\n",
            "SharedStorage[0].Encrypted",
            "under EfsSettings",
        ),
        (
            LUSTRE
            + "    FsxLustreSettings: {StorageCapacity: 1200, "
            + "DeploymentType: PERSISTENT2, PerUnitStorageThroughput: 250}\n",
            "SharedStorage[0].FsxLustreSettings.DeploymentType",
            "did you mean PERSISTENT_2?",
        ),
        (changed("FsxLustre", "Lustre", LUSTRE), "SharedStorage[0].StorageType", "did you mean FsxLustre?"),
    ],
    ids=range(16),
)
def test_consequences_are_not_reported(check, content, path, fix):
    result = check(content)
    assert [found[2] for found in brief(result)] == [path]
    assert fix in result.findings[0].fix


def test_a_neighbour_of_an_unsound_value_is_still_checked(check):
    result = check(changed("c5.large", "c6g.large", changed("20\n", "lots\n")))
    assert [found[1] for found in brief(result)] == ["architecture-mismatch", "wrong-type"]


def test_what_a_misspelt_section_holds_is_still_checked(check):
    result = check(changed("Scheduling", "scheduling", THIRTY))
    assert [(f.rule, f.line) for f in result.findings] == [("unknown-key", 10), ("node-counts", 21)]
    assert brief(result)[1][2] == f"s{RESOURCE[1:]}.MinCount"


def test_an_unsound_item_keeps_its_index(check):
    result = check(changed("        - Name: nodes", "        - oops\n        - Name: nodes", THIRTY))
    assert [found[2] for found in brief(result)] == [RESOURCE, f"{QUEUE}.ComputeResources[1].MinCount"]


def test_a_mistake_behind_an_alias_is_reported_once(check):
    content = changed("- subnet-0123456789abcdef0", "- *s", changed("subnet-0123456789abcdef0", "&s subnet-1"))
    assert brief(check(content)) == [("error", "bad-value", "HeadNode.Networking.SubnetId")]


@pytest.mark.parametrize(
    "name", ["node-counts", "ComputeResourceSizeValidator", "type:ComputeResourceSizeValidator", "ALL"]
)
def test_suppressing(check, name):
    assert check(THIRTY, suppress=[name]).findings == ()
    assert check(THIRTY.replace("30\n", f"30  # muster: ignore[ebs-size, {name}]\n")).findings == ()
    assert (
        check(changed("          MinCount", f"          # muster: ignore[{name}]\n          MinCount", THIRTY)).findings
        == ()
    )


def test_suppression_goes_no_further(check):
    assert check(THIRTY, suppress=["ebs-size", "type:DeletionPolicyValidator"]).failed
    assert check(changed("20\n", "20  # muster: ignore[node-counts]\n", THIRTY)).failed
    assert check(changed("20\n", "lots\n"), suppress=["ALL", "wrong-type"]).failed


def test_a_rule_that_does_not_exist(check):
    [found] = check(in_queue("# muster: ignore[node-count]")).findings
    assert (found.rule, found.line, found.fix) == ("unknown-rule", 21, "did you mean node-counts?")
    with pytest.raises(MusterError, match="no rule is called"):
        check(SOUND, suppress=["node-count"])


def test_a_comment_excuses_one_placeholder(check):
    content = changed("my-key", "${KEY}  # muster: ignore[unfilled-placeholder]") + "Tags: [{Key: a, Value: <owner>}]\n"
    assert [found.message for found in check(content).findings] == ["unfilled placeholder <owner>"]


def test_the_region(check, monkeypatch):
    unplaced = changed("Region: us-east-1\n", "")
    monkeypatch.setenv("AWS_REGION", "eu-west-1")
    assert check(SOUND, default_region="us-west-2").blueprint.region == "us-east-1"
    assert check(unplaced, default_region="us-west-2").blueprint.region == "us-west-2"
    assert check(unplaced).blueprint.region == "eu-west-1"
    assert brief(check(SOUND, region="us-west-2")) == [("error", "region-conflict", "Region")]


def test_gathered_facts_reach_the_rules(check):
    result = check(SOUND, gather=lambda blueprint: Facts(online=True, key_pairs={blueprint.head.key_name: None}))
    assert [(found.rule, found.line) for found in result.findings] == [("missing-key-pair", 9)]
    assert check(changed("us-east-1", "${REGION}"), gather=pytest.fail).failed


def test_later_findings_are_located(check):
    result = check(SOUND).with_findings([error(("HeadNode", "Ssh", "AllowedIps"), "no", fix="do not", rule="target")])
    assert (result.failed, result.findings[0].line, result.findings[0].column) == (True, 8, 3)
