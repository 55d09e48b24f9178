"""`muster run` on a head node with no public address: real ssh, and stand-ins for the AWS CLI and for AWS."""

import json
import os
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

TEMPLATE = {"Metadata": {"Muster": {"Format": 1, "Version": "1", "Target": "slurm", "DefaultUser": "ubuntu"}}}
REPLIES = {
    "DescribeStacks": """<R><DescribeStacksResult><Stacks><member><StackId>s</StackId><StackName>c</StackName>
        <StackStatus>CREATE_COMPLETE</StackStatus><Tags><member><Key>muster:cluster</Key><Value>c</Value></member></Tags>
        </member></Stacks></DescribeStacksResult></R>""",
    "GetTemplate": f"<R><GetTemplateResult><TemplateBody>{json.dumps(TEMPLATE)}</TemplateBody></GetTemplateResult></R>",
    "DescribeInstances": """<R><reservationSet><item><instancesSet><item><instanceId>i-1</instanceId>
        <instanceType>m6i.large</instanceType><instanceState><name>running</name></instanceState>
        <privateIpAddress>127.0.0.1</privateIpAddress>PUBLIC
        <tagSet><item><key>muster:role</key><value>head</value></item></tagSet>
        </item></instancesSet></item></reservationSet></R>""",
}


class Aws(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        if "X-Amz-Target" in self.headers:
            assert json.loads(body) == {"Filters": [{"Key": "InstanceIds", "Values": ["i-1"]}]}
            reply = json.dumps({"InstanceInformationList": [{"PingStatus": self.server.ping}]})
        else:
            reply = REPLIES[body.partition("Action=")[2].partition("&")[0]].replace("PUBLIC", self.server.public)
        self.send_response(200)
        self.end_headers()
        self.wfile.write(reply.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def aws():
    with HTTPServer(("127.0.0.1", 0), Aws) as server:
        server.ping, server.public = "Online", ""
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def run(aws, tmp_path):
    """Each program on PATH prints its arguments, one a line."""
    for name in ("ssh", "aws", "session-manager-plugin"):
        (tmp_path / name).write_text('#!/bin/sh\nprintf "%s\\n" "$@" >&2\n')
        (tmp_path / name).chmod(0o755)
    (tmp_path / "config").write_text("[profile 100%h;x]\naws_access_key_id=testing\naws_secret_access_key=testing\n")
    env = {"PATH": str(tmp_path), "AWS_ENDPOINT_URL": f"http://127.0.0.1:{aws.server_port}", "SHELL": "/bin/sh"}
    env |= {"AWS_CONFIG_FILE": str(tmp_path / "config")}

    def run(*options):
        command = [sys.executable, "-m", "muster", "run", "c", "--region=eu-west-1", *options, "--", "true"]
        return subprocess.run(command, env=os.environ | env, input="", capture_output=True, text=True, timeout=120)

    return run


def test_ssh_starts_a_session_with_the_same_region_and_profile(run, tmp_path):
    if not (ssh := shutil.which("ssh")):
        pytest.skip("ssh is not installed")
    (tmp_path / "ssh").write_text(f'#!/bin/sh\nexec {ssh} -F/dev/null "$@"\n')
    wanted = "ssm start-session --target i-1 --document-name AWS-StartSSHSession --region eu-west-1"
    assert (
        run("--profile=100%h;x").stderr.split()[:12] == f"{wanted} --profile 100%h;x --parameters portNumber=22".split()
    )


def test_a_session_is_only_for_a_private_head_node_unless_it_is_asked_for(run, aws):
    assert "ProxyCommand=aws ssm start-session" in run().stderr
    assert "ProxyCommand" not in run("--private").stderr
    aws.public = "<ipAddress>127.0.0.2</ipAddress>"
    assert ("ProxyCommand" in (said := run().stderr), "127.0.0.2" in said) == (False, True)
    assert "ProxyCommand" in run("--ssm").stderr


def test_what_is_lacking_is_named_and_the_private_address_is_tried(run, aws, tmp_path):
    aws.ping = "ConnectionLost"
    result = run()
    assert (result.returncode, "ProxyCommand" in result.stderr) == (0, False)
    assert "AmazonSSMManagedInstanceCore" in result.stderr
    assert "\n127.0.0.1\n" in result.stderr
    (tmp_path / "session-manager-plugin").unlink()
    result = run("--ssm")
    assert (result.returncode, "needs session-manager-plugin on PATH" in result.stderr) == (1, True)
