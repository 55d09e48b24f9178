#!/bin/bash
# Muster: fetch the agent, verify it, and let it boot this node.
mkdir -p /etc/muster /opt/muster/bin
cat >/etc/muster/launch.json <<'LAUNCH'
@LAUNCH@
LAUNCH

told() { sed -n "s/.*\"$1\":\"\([^\"]*\)\".*/\1/p" /etc/muster/launch.json; }
proxy=$(told proxy)
[ -z "$proxy" ] || export http_proxy=$proxy https_proxy=$proxy no_proxy=169.254.169.254

fail() {
  echo "muster: boot failed: $1"
  url=$(told signal_url)
  [ -n "$url" ] || exec poweroff
  reason=$(tr -cd '[:alnum:] .,:/()=_-' <<<"$1" | cut -c-600)
  curl -sS --retry 3 -m 20 -X PUT -H Content-Type: "$url" \
    -d "{\"Status\":\"FAILURE\",\"Reason\":\"$reason\",\"UniqueId\":\"head\",\"Data\":\"\"}"
  exit 1
}

# boto3 would give the metadata service one second, once, to hand over the node's credentials.
patience='AWS_METADATA_SERVICE_TIMEOUT=5 AWS_METADATA_SERVICE_NUM_ATTEMPTS=10'
python=
for candidate in /opt/parallelcluster/pyenv/versions/*/envs/{node,cookbook}_virtualenv/bin/python /usr/bin/python3; do
  "$candidate" -c 'import sys, importlib.util as u; sys.exit(sys.version_info < (3, 9) or not u.find_spec("boto3"))' \
    2>/dev/null && python=$candidate && break
done
[ -n "$python" ] || fail "the image has no Python 3.9 or later with boto3"

# shellcheck disable=SC2086
fault=$(env $patience "$python" - 2>&1 <<'FETCH'
import boto3, botocore.config, hashlib, json, pathlib
launch = json.load(open("/etc/muster/launch.json"))
config = botocore.config.Config(launch["region"], connect_timeout=10, retries={"mode": "standard", "max_attempts": 8},
                                s3={"us_east_1_regional_endpoint": "regional"})
release = launch["release"] or json.loads(boto3.client("cloudformation", config=config).describe_stack_resource(
    StackName=launch["stack"], LogicalResourceId="HeadNode")["StackResourceDetail"]["Metadata"])["Muster"]
agent = boto3.client("s3", config=config).get_object(Bucket=release["bucket"], Key=release["agent"]["key"])["Body"].read()
if hashlib.sha256(agent).hexdigest() != release["agent"]["sha256"]:
    raise SystemExit("its hash is not the one in the stack")
pathlib.Path("/opt/muster/agent.pyz").write_bytes(agent)
pathlib.Path("/etc/muster/release.json").write_text(json.dumps(release))
FETCH
) || fail "could not fetch the agent: ${fault##*$'\n'}"

printf '#!/bin/sh\nexec env %s %s /opt/muster/agent.pyz "$@"\n' "$patience" "$python" >/opt/muster/bin/muster-agent
chmod 755 /opt/muster/bin/muster-agent
exec /opt/muster/bin/muster-agent boot
