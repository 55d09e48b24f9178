"""Subnets, routes, names and security groups."""

from muster.facts.network import ElasticIp, HostedZone, Permission, VpcDns
from tests.blueprint.sample import HEAD_SUBNET, SUBNET_A, SUBNET_B
from tests.rules.cases.table import EFA, TWO_ZONES, error, online, port, security_group, subnet, warning

HEAD, FIRST = "H.Networking.SubnetId", "Q.Networking.SubnetIds[0]"
PUBLIC, EIP = "Q.Networking.AssignPublicIp", "H.Networking.ElasticIp"
BESIDE_HEAD = f"{EIP}: true; Q.Networking.SubnetIds: [{HEAD_SUBNET}]"
PROXY = "Q.Networking.Proxy.HttpProxyAddress"
GROUP = "sg-12345678"
ADDED, REPLACED = "Q.Networking.AdditionalSecurityGroups", "H.Networking.SecurityGroups"
DNS = "SS.Dns"


def queue_subnet(changes="", **members):
    return online(changes, subnets={SUBNET_A: subnet(SUBNET_A, **members)})


def routed(way, changes="", assigns=False, endpoints=()):
    subnets = {SUBNET_A: subnet(SUBNET_A, assigns_public_ips=assigns)}
    return online(changes, subnets, egress={SUBNET_A: way}, endpoints={SUBNET_A: frozenset(endpoints)})


def closed(endpoints):
    return online(egress={HEAD_SUBNET: "none"}, endpoints={HEAD_SUBNET: frozenset(endpoints.split())})


def address(used_by):
    held = {"203.0.113.7": ElasticIp(address="203.0.113.7", allocation_id="eipalloc-1", used_by=used_by)}
    return online(f"{EIP}: 203.0.113.7", elastic_ips=held, own_instances={"demo": ("i-head",)})


def zone(**members):
    members = {"id": "Z1", "domain": "hpc.example", "private": True, "vpcs": ("vpc-1",)} | members
    return online(f"{DNS}.HostedZoneId: Z1", hosted_zones={"Z1": HostedZone(**members)})


def groups(count):
    return f"{ADDED}: [{', '.join(f'sg-{number:08}' for number in range(count))}]"


def head_behind(*ingress, changes="", **members):
    return online(f"{REPLACED}: [{GROUP}]; {changes}", security_groups=security_group(GROUP, *ingress, **members))


def dns(names_hosts):
    return online(vpc_dns={"vpc-1": VpcDns(resolves=True, names_hosts=names_hosts)})


SMALL = {"cidr": "10.0.16.0/28", "free_addresses": 11}
HALVES = Permission(protocol="-1", cidrs=("10.0.16.0/21", "10.0.24.0/21"))

CASES = [
    error("one-vpc", FIRST, queue_subnet(vpc="vpc-2"), queue_subnet()),
    error(
        "one-vpc",
        f"{ADDED}[0]",
        online(f"{ADDED}: [{GROUP}]", security_groups=security_group(GROUP, vpc="vpc-2")),
        online(f"{ADDED}: [{GROUP}]", security_groups=security_group(GROUP)),
    ),
    error("vpc-dns", HEAD, dns(False), dns(True)),
    error("queue-subnets", "Q.Networking.SubnetIds[1]", f"Q.Networking.SubnetIds: [{SUBNET_A}, {SUBNET_A}]", TWO_ZONES),
    error(
        "queue-subnets",
        "Q.Networking.SubnetIds[1]",
        online(TWO_ZONES, {SUBNET_B: subnet(SUBNET_B, "a")}),
        online(TWO_ZONES),
    ),
    error("subnet-without-ipv4", FIRST, queue_subnet(cidr=""), queue_subnet()),
    error(
        "subnet-addresses",
        FIRST,
        queue_subnet("R.MinCount: 12; R.MaxCount: 12", **SMALL),
        queue_subnet("R.MinCount: 11; R.MaxCount: 11", **SMALL),
    ),
    warning(
        "subnet-addresses",
        FIRST,
        queue_subnet("R.MaxCount: 12", **SMALL),
        queue_subnet(f"R.MaxCount: 12; {TWO_ZONES}", **SMALL),
    ),
    warning(
        "subnet-addresses",
        FIRST,
        queue_subnet("R.InstanceType: p4d.24xlarge", **SMALL),
        queue_subnet("R.InstanceType: p4d.24xlarge; R.Efa.Enabled: true", **SMALL),
    ),
    error(
        "public-ip-with-several-interfaces", PUBLIC, f"{PUBLIC}: true; R.InstanceType: p4d.24xlarge", f"{PUBLIC}: true"
    ),
    error(
        "public-ip-with-several-interfaces",
        PUBLIC,
        f"{PUBLIC}: true; {EFA}",
        f"{PUBLIC}: true; {EFA}; DevSettings.EfaInterfaceType: efa",
    ),
    warning("no-route-to-aws", PUBLIC, f"{BESIDE_HEAD}; {PUBLIC}: false", BESIDE_HEAD),
    warning("no-route-to-aws", FIRST, f"{BESIDE_HEAD}; {EFA}", f"{EIP}: true; {EFA}"),
    warning("no-route-to-aws", FIRST, routed("none"), routed("nat")),
    warning("no-route-to-aws", FIRST, routed("none", endpoints=["s3"]), routed("none", endpoints=["s3", "logs"])),
    warning("no-route-to-aws", FIRST, routed("internet-gateway"), routed("internet-gateway", assigns=True)),
    warning(
        "no-route-to-aws",
        FIRST,
        routed("internet-gateway", EFA, assigns=True),
        routed("internet-gateway", f"{EFA}; {PROXY}: http://a:1"),
    ),
    warning(
        "no-route-to-aws", HEAD, closed("s3 logs ec2 cloudformation"), closed("s3 logs ec2 cloudformation route53")
    ),
    error("elastic-ip", EIP, f"{EIP}: eipalloc-1", f"{EIP}: 203.0.113.7"),
    error("elastic-ip", EIP, address("i-other"), address("i-head")),
    warning(
        "elastic-ip",
        EIP,
        online(f"{EIP}: true", egress={HEAD_SUBNET: "nat"}),
        online(f"{EIP}: true", egress={HEAD_SUBNET: "internet-gateway"}),
    ),
    error("proxy-address", PROXY, f"{PROXY}: socks5://10.0.0.2:1080", f"{PROXY}: 10.0.0.2:3128"),
    warning(
        "names-will-not-resolve",
        f"{DNS}.DisableManagedDns",
        f"{DNS}.DisableManagedDns: true",
        f"{DNS}: {{DisableManagedDns: true, UseEc2Hostnames: true}}",
    ),
    error("hosted-zone", f"{DNS}.HostedZoneId", zone(private=False, vpcs=()), zone()),
    error("hosted-zone", f"{DNS}.HostedZoneId", zone(vpcs=("vpc-2",)), zone()),
    error("hosted-zone", f"{DNS}.HostedZoneId", zone(domain="a" * 187), zone(domain="a" * 186)),
    error(
        "security-groups-block-aws",
        REPLACED,
        head_behind(HALVES, egress=(port(80),)),
        head_behind(HALVES, egress=(port(443),)),
    ),
    warning("security-group-count", ADDED, groups(5), groups(4)),
    error("security-group-count", ADDED, groups(16), groups(4)),
    warning(
        "security-groups-block-nodes", REPLACED, f"{REPLACED}: [{GROUP}]", f"{REPLACED}: [{GROUP}]; {ADDED}: [{GROUP}]"
    ),
    error("security-groups-block-nodes", REPLACED, head_behind(port(22)), head_behind(HALVES)),
    error(
        "security-groups-block-nodes",
        REPLACED,
        head_behind(Permission(protocol="-1", groups=(GROUP,))),
        head_behind(Permission(protocol="-1", groups=(GROUP,)), changes=f"{ADDED}: [{GROUP}]"),
    ),
]
