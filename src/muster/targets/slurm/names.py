"""The Route 53 zone in which node names resolve."""

from muster.agent.manifest import Dns
from muster.targets.pieces.roles import allow
from muster.targets.pieces.template import Value, arn, ref
from muster.targets.slurm.draft import Draft


def add_zone(draft: Draft) -> Dns | None:
    blueprint = draft.blueprint
    if blueprint.spec.scheduling.slurm_settings.dns.disable_managed_dns:
        return None
    domain = f"{blueprint.name.lower()}.pcluster"
    properties = {"Name": domain, "VPCs": [{"VPCId": draft.vpc, "VPCRegion": ref("AWS::Region")}]}
    zone: Value = draft.template.add("NodeZone", "Route53::HostedZone", properties)
    resources = [arn("route53", "hostedzone/", zone, region=False, account=False)]
    change = "route53:ChangeResourceRecordSets"
    own_records = {
        "ForAllValues:StringLike": {f"{change}NormalizedRecordNames": [f"*.{domain}"]},
        "ForAllValues:StringEquals": {f"{change}RecordTypes": ["A"]},
    }
    draft.grants["head"] += [
        allow("ReadNodeNames", ["route53:ListResourceRecordSets"], resources),
        allow("PublishNodeNames", [change], resources, own_records),
    ]
    return Dns(draft.defer("NodeZone", zone), domain)
