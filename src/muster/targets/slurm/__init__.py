"""Self-managed elastic Slurm: a head node, and a nested stack of launch templates for each queue."""

import msgspec

from muster import __version__
from muster.agent import tags
from muster.blueprint import Blueprint
from muster.facts import Facts
from muster.targets.bundle import RECORD_FORMAT, TEMPLATE, Artifact, Bundle, PinnedImage, Record
from muster.targets.pieces.firewall import add_security_groups
from muster.targets.pieces.template import s3_url
from muster.targets.slurm import conf, head, manifest, monitoring, names, queues, site, storage
from muster.targets.slurm.draft import Draft
from muster.targets.slurm.support import unsupported

__all__ = ["build", "unsupported"]


def build(blueprint: Blueprint, facts: Facts) -> Bundle:
    """The blueprint must have no error finding, from the rules or from `unsupported`."""
    draft = Draft(blueprint, facts)
    zone = blueprint.spec.scheduling.slurm_settings.dns.hosted_zone_id
    image = facts.official_images.get(blueprint.architecture)
    record = Record(
        format=RECORD_FORMAT,
        version=__version__,
        target="slurm",
        default_user=blueprint.default_user,
        borrowed_zone=zone,
        official_image=PinnedImage(image.id, image.root_device, image.root_gib) if image else None,
    )
    draft.template.metadata["Muster"] = msgspec.to_builtins(record)
    if not all(group.security_groups for group in blueprint.groups):
        draft.before_boot += add_security_groups(draft.template, blueprint, draft.vpc)
    head.add_address(draft)
    dns = names.add_zone(draft)
    watched = monitoring.add(draft)
    shared = storage.add(draft)
    people = site.add(draft)
    for queue in blueprint.queues:
        queues.add_queue(draft, queue)
    slurm_files = conf.files(blueprint, draft.slurm_settings)
    head.add_node(
        draft, draft.attach("manifest.json", manifest.encode(draft, dns, watched, shared, people, slurm_files))
    )
    if url := blueprint.spec.additional_resources:
        draft.nest_url("AdditionalResources", s3_url(url))
    template = draft.template.as_json()
    return Bundle(
        cluster=blueprint.name,
        template=template,
        artifacts=(Artifact.of_template(blueprint.name, TEMPLATE, template), *draft.artifacts),
        slurm_files=slurm_files,
        tags=blueprint.tags | {tags.CLUSTER: blueprint.name},
        bucket=blueprint.spec.custom_s3_bucket,
        assumptions=tuple(draft.assumptions),
        blueprint=blueprint,
        facts=facts,
    )
