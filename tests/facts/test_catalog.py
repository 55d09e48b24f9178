import json

import pytest

from muster.facts import SYSTEMS, Facts, catalog
from muster.facts.catalog import CATALOG_FILE
from scripts import generate_catalog


def test_the_catalog_is_what_the_generator_writes():
    stored, fresh = (
        json.loads(CATALOG_FILE.read_text()),
        json.loads(generate_catalog.render(generate_catalog.generate())),
    )
    for table in ("types", "zones", "offerings"):
        assert stored[table] == fresh[table], "run scripts/generate_catalog.py"


def test_hardware_of_a_gpu_type():
    p4d = catalog().types["p4d.24xlarge"]
    assert (p4d.vcpus, p4d.cores, p4d.memory_mib) == (96, 48, 1152 * 1024)
    assert (p4d.nvidia_gpus, p4d.gpu_model, p4d.efa_interfaces, len(p4d.network_cards)) == (8, "A100", 4, 4)


def test_only_whole_nvidia_gpus_count():
    assert catalog().types["g6f.large"].nvidia_gpus == 0
    assert catalog().types["trn1.32xlarge"].accelerators == 16


def test_offerings_are_by_zone_id():
    assert catalog().zones_offering("hpc6a.48xlarge", "us-east-2") == {"use2-az2"}
    assert catalog().zones_offering("hpc6a.48xlarge", "us-west-1") == set()


def test_what_the_catalog_lacks_is_unknown():
    assert catalog().zones_offering("c5.large", "cn-north-1") is None
    assert catalog().zones_offering("z9.huge", "us-east-1") is None


def test_the_account_overrules_the_catalog():
    facts = Facts(offerings={"hpc6a.48xlarge": frozenset({"usw1-az1"})})
    assert facts.zones_offering("hpc6a.48xlarge", "us-west-1") == {"usw1-az1"}


@pytest.mark.parametrize(
    ("region", "partition"),
    [
        ("eu-west-1", "aws"),
        ("cn-north-1", "aws-cn"),
        ("cn-south-9", "aws-cn"),
        ("us-gov-north-1", "aws-us-gov"),
        ("us-iso-east-1", "aws-iso"),
        ("us-isob-east-1", "aws-iso-b"),
        ("", "aws"),
    ],
)
def test_partitions(region, partition):
    assert catalog().partition(region) == partition


def test_only_a_retired_system_takes_any_release():
    assert SYSTEMS["alinux2023"].image_pattern("arm64") == "aws-parallelcluster-3.16.1-amzn2023-hvm-arm64*"
    assert SYSTEMS["alinux2"].image_pattern("x86_64") == "aws-parallelcluster-3.*-amzn2-hvm-x86_64*"
