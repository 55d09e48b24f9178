#!/usr/bin/env bash
# A cluster's life in the manner of a workshop's scripts: long flags, polling, and jq.
set -euo pipefail
NAME=polled
export AWS_DEFAULT_REGION=us-east-1

pcluster version | jq -r '.version | split(".")[0]' # prints: 3
if ! pcluster list-clusters | jq -e --arg name "$NAME" '.clusters[] | select(.clusterName == $name)' >/dev/null; then
  rehearsal=$(pcluster create-cluster --cluster-name $NAME --cluster-configuration cluster.yaml --dryrun true 2>&1 || true)
  jq -r .message <<<"$rehearsal" # prints: Request would have succeeded, but DryRun flag is set.
  pcluster create-cluster --cluster-name $NAME --cluster-configuration cluster.yaml --region $AWS_DEFAULT_REGION \
    --suppress-validators ALL --rollback-on-failure false | jq -r .cluster.clusterStatus # prints: CREATE_IN_PROGRESS
fi
while [ "$(pcluster describe-cluster --cluster-name $NAME | jq -r .clusterStatus)" = CREATE_IN_PROGRESS ]; do sleep 2; done
pcluster describe-cluster --cluster-name $NAME | jq -r '"\(.cloudFormationStackStatus) \(.headNode.state)"' # prints: CREATE_COMPLETE running
pcluster describe-cluster-instances --cluster-name $NAME | jq -c '[.instances[].nodeType] | sort' # prints: ["ComputeNode","HeadNode"]
pcluster ssh --cluster-name $NAME -o StrictHostKeyChecking=no 'bash -lc "srun hostname"' # prints: cpu-st-c6i-1

pcluster update-compute-fleet --cluster-name $NAME --status STOP_REQUESTED | jq -r .status # prints: STOP_REQUESTED
until pcluster describe-compute-fleet --cluster-name $NAME | grep -q '"status": "STOPPED"'; do sleep 2; done
sed -i s/c6i.xlarge/c6i.2xlarge/ cluster.yaml
pcluster update-cluster --cluster-name $NAME --cluster-configuration cluster.yaml |
  jq -r '.changeSet[] | "\(.currentValue) \(.requestedValue)"' # prints: c6i.xlarge c6i.2xlarge
while [ "$(pcluster describe-cluster --cluster-name $NAME | jq -r .clusterStatus)" = UPDATE_IN_PROGRESS ]; do sleep 2; done
pcluster list-clusters | jq -r ".clusters[] | select(.clusterName == \"$NAME\") | .clusterStatus" # prints: UPDATE_COMPLETE

pcluster delete-cluster --cluster-name $NAME | jq -r .cluster.clusterStatus # prints: DELETE_IN_PROGRESS
while pcluster describe-cluster --cluster-name $NAME >/dev/null; do sleep 2; done
