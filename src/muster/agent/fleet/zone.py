"""The nodes' records in the cluster's Route 53 zone."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from muster.agent.manifest import Dns

_TTL = 60
_BATCH = 500
"""A request holds 1,000 records, and an upsert counts twice."""
_NODE = re.compile(r"[^.]+-(st|dy)-[^.]+-\d+")


class Zone:
    def __init__(self, client: Any, dns: Dns) -> None:
        self._client = client
        self._id = dns.zone_id
        self._suffix = f".{dns.domain.rstrip('.').lower()}."
        self._records: dict[str, tuple[str, int]] | None = None

    def publish(self, addresses: Mapping[str, str]) -> None:
        """Make the zone hold these nodes and no others. It calls Route 53 only for what differs."""
        # A deletion must match its record exactly or the batch fails, so after any failure the zone is read again.
        known, self._records = self._read() if self._records is None else self._records, None
        wanted = {node: (address, _TTL) for node, address in addresses.items()}
        changes = [
            self._change("UPSERT", node, *record) for node, record in wanted.items() if known.get(node) != record
        ]
        changes += (self._change("DELETE", node, *record) for node, record in known.items() if node not in wanted)
        for start in range(0, len(changes), _BATCH):
            batch = {"Changes": changes[start : start + _BATCH]}
            self._client.change_resource_record_sets(HostedZoneId=self._id, ChangeBatch=batch)
        self._records = wanted

    def _read(self) -> dict[str, tuple[str, int]]:
        records = {}
        start: dict[str, str] = {}
        while True:
            page = self._client.list_resource_record_sets(HostedZoneId=self._id, **start)
            for found in page["ResourceRecordSets"]:
                node = found["Name"].removesuffix(self._suffix)
                if found["Type"] == "A" and _NODE.fullmatch(node) and len(found.get("ResourceRecords", ())) == 1:
                    records[node] = (found["ResourceRecords"][0]["Value"], found["TTL"])
            if not page["IsTruncated"]:
                return records
            start = {"StartRecordName": page["NextRecordName"], "StartRecordType": page["NextRecordType"]}

    def _change(self, action: str, node: str, address: str, ttl: int) -> dict[str, Any]:
        record = {"Name": node + self._suffix, "Type": "A", "TTL": ttl, "ResourceRecords": [{"Value": address}]}
        return {"Action": action, "ResourceRecordSet": record}
