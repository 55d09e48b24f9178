#!/usr/bin/env bash
# The same in the manner of a CI job: short flags, --wait, --query, and grep.
set -euo pipefail

pcluster create-cluster -n waited -c <(cat cluster.yaml) -r us-east-1 --wait --query clusterStatus # prints: "CREATE_COMPLETE"
head=$(pcluster describe-cluster -n waited --query headNode.instanceId | tr -d '"')
pcluster describe-cluster-instances -n waited --query "instances[?instanceId=='$head'].nodeType | [0]" | xargs # prints: HeadNode
pcluster describe-cluster -n waited | grep computeFleetStatus | awk -F'"' '{print $4}' # prints: RUNNING
pcluster get-cluster-stack-events -n waited | jq '[.events[] | select(.resourceStatus | endswith("FAILED"))] | length' # prints: 0
until stream=$(pcluster list-cluster-log-streams -n waited --filters Name=node-type,Values=HeadNode |
  jq -er '.logStreams[].logStreamName | select(endswith("slurmctld"))'); do sleep 2; done
pcluster get-cluster-log-events -n waited --log-stream-name "$stream" --limit 1 | jq -c '.events | map(keys)' # prints: [["message","timestamp"]]
pcluster export-cluster-logs -n waited | jq -r '.url | test("waited-logs-[0-9]+.tar.gz")' # prints: true
pcluster delete-cluster -n waited --wait | jq -r .message # prints: Successfully deleted cluster 'waited'.
