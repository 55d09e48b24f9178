"""The other ways to set a site up, the ways in which it fails, and public files that have these sections."""

import shlex
import subprocess

import pytest
import yaml

from muster.aws.instances import instances_of
from tests.blueprint.sample import document
from tests.sandbox.site import EXAMPLES, PATIENCE, opened, until

pytestmark = pytest.mark.slow

SECRET = "arn:aws:secretsmanager:eu-west-1:210987654321:secret:"
POOL = "P: {Name: desk, InstanceType: c5.large, Count: 1, Networking: {SubnetIds: [subnet-aaaaaaaa]}}"
DATABASE = f"SS.Database: {{Uri: '192.0.2.9:3307', UserName: o'neil, PasswordSecretArn: '{SECRET}db-AbCdEf'}}"
ON_START = "CustomActions.OnNodeStart.Script: https://scripts.example.com/note.sh"
EXTERNAL = f"""
    {POOL};
    P.Networking.Proxy.HttpProxyAddress: http://192.0.2.7:3128;
    P.Networking.SecurityGroups: [sg-11111111];
    P.Image.CustomAmi: ami-11111111;
    P.Iam.InstanceRole: arn:aws:iam::123456789012:role/desk;
    P.CustomActions.OnNodeConfigured: {{Script: "https://scripts.example.com/note.sh", Args: [a b]}};
    H.Dcv: {{Enabled: true, AllowedIps: 203.0.113.0/24}};
    H.SharedStorageType: Efs;
    DeploymentSettings.DisableSudoAccessForDefaultUser: true;
    SS.ExternalSlurmdbd: {{Host: slurmdbd.example.com, Port: 7819}};
    SS.MungeKeySecretArn: {SECRET}munge-AbCdEf;
    SS.CustomSlurmSettings: [{{AccountingStorageEnforce: associations}}];
    DirectoryService: {{
        DomainName: "dc=lab,dc=example", DomainAddr: "ldap://192.0.2.10:1389", GenerateSshKeysForUsers: false,
        DomainReadOnlyUser: "cn=admin,dc=lab,dc=example", LdapTlsReqCert: never,
        PasswordSecretArn: "arn:aws:ssm:us-east-1:123456789012:parameter/lab/ldap",
        AdditionalSssdConfigs: {{ldap_schema: rfc2307, ldap_id_mapping: "False"}}}}
"""


def write(site, name, changes):
    return site.write(f"{name}.yaml", yaml.safe_dump(document(changes)))


def script(site, text):
    (site.home / "scripts").mkdir(exist_ok=True)
    site.write("scripts/note.sh", f"#!/bin/sh\n{text}\n")
    return "--map", f"https://scripts.example.com={site.home / 'scripts'}"


def test_the_example_comes_up_where_there_is_only_one_uid(tmp_path):
    with opened(tmp_path) as site:
        subprocess.run(
            ["unshare", "--map-root-user", *site.command("up", EXAMPLES / "site.yaml")], env=site.env, check=True
        )
        assert not site.sandbox.record.several_users
        job = site.run("site", shlex.join(["sbatch", "--parsable", "--wait", "--wrap", "getent passwd user1"]))
        until(lambda: site.run("site", f"sacct -nPX -j {job} -o state") == "COMPLETED")


def test_an_external_slurmdbd_plain_ldap_no_sudo_and_a_pool_with_its_own_everything(site):
    mapped = script(site, 'echo "$1 $https_proxy" >/etc/note')
    site.muster("up", write(site, "lab", EXTERNAL), *mapped)
    assert site.run("lab", "cat /etc/note") == "a b http://192.0.2.7:3128"
    (node,) = (it.id for it in instances_of(site.account(), "lab") if it.role == "login")
    assert {call["role"] for call in site.calls() if call["instance"] == node} == {"desk"}
    (found,) = site.account().client("ec2").describe_instances(InstanceIds=[node])["Reservations"][0]["Instances"]
    assert (found["ImageId"], [it["GroupId"] for it in found["SecurityGroups"]]) == ("ami-11111111", ["sg-11111111"])

    job = site.run("lab", "sbatch --parsable --wait -o out --wrap 'id user1; sudo -n true 2>&1; :'")
    until(lambda: site.run("lab", f"sacct -nPX -j {job} -o account,state") == "pcdefault|COMPLETED")
    assert (
        site.run("lab", "head -1 out")
        == "uid=11101(user1) gid=10513(Domain Users) groups=10513(Domain Users),11100(hpc)"
    )
    assert site.muster("run", "lab", "--head", "--", "pgrep slurmdbd || dcv list-sessions").stdout == "muster\n"

    site.require_several_users()
    assert "sudo:" in site.run("lab", "tail -1 out")
    for node in ("--head", "--pool=desk"):
        site.muster("run", "lab", node, "--", "sudo -n true", status=1)
    site.run("lab", "cat >ask && chmod +x ask", input="#!/bin/sh\necho rehearsal\n")
    first_login = "SSH_ASKPASS=$PWD/ask SSH_ASKPASS_REQUIRE=force ssh user2@$(hostname -I) 'pwd; ls -d .ssh'"
    assert site.run("lab", first_login, status=2) == "/home/user2"


def test_creation_fails_with_the_cause_when_a_login_node_cannot_boot(site):
    mapped = script(site, "echo no licence server; exit 7")
    file = write(site, "broken", f"{POOL}; P.{ON_START}")
    said = " ".join(site.muster("up", file, *mapped, status=1).stderr.split())
    assert "a login node of the pool desk: the OnNodeStart script https://scripts.example.com/note.sh exited" in said
    assert "no licence server" in said


def test_creation_fails_with_the_cause_when_the_database_refuses_the_password(site):
    site.muster("up", write(site, "books", DATABASE))
    assert site.run("books", "sacctmgr -nP show cluster format=cluster") == "books"
    # A second name for the same server, which keeps the password that it was started with.
    wrong = f"{SECRET}old-AbCdEf"
    changes = f"{DATABASE}; SS.Database.PasswordSecretArn: {wrong}; H.{ON_START}"
    mapped = script(site, "until [ -e /tmp/rotated ]; do sleep 0.2; done")
    client = site.account().client("secretsmanager")
    right = client.get_secret_value(SecretId=f"{SECRET}db-AbCdEf")["SecretString"]
    client.put_secret_value(SecretId=wrong, SecretString=right)
    command = site.command("up", write(site, "stale", changes), *mapped)
    with subprocess.Popen(command, env=site.env, stderr=subprocess.PIPE, text=True) as up:
        until(lambda: "stale" in site.sandbox.regions())
        client.put_secret_value(SecretId=wrong, SecretString="since-rotated")
        until(lambda: site.muster("run", "stale", "--", "touch /tmp/rotated", status=None).returncode == 0)
        said = " ".join(up.communicate(timeout=PATIENCE)[1].split())
    assert "slurmdbd could not use the database at 192.0.2.9:3307: 1045 Access denied for user 'o'neil'" in said
    assert "since-rotated" not in said


@pytest.mark.parametrize(
    "name",
    ["full__config", "active-directory__config-ldap", "global__380__config"],
)
def test_a_public_file_comes_up_unedited(site, shared, name):
    file = shared / f"corpus/files/gmarciani+pcluster-configurations/cluster-config__{name}.yaml"
    cluster = yaml.safe_load(file.read_text())
    site.muster("up", file, "--name", "public")
    try:
        job = site.run("public", "sbatch --parsable --wait --wrap true")
        if "Database" in cluster["Scheduling"].get("SlurmSettings", {}):
            until(lambda: site.run("public", f"sacct -nPX -j {job} -o state") == "COMPLETED")
        if "DirectoryService" in cluster:
            assert site.run("public", "id -un user1") == "user1"
    finally:
        site.muster("down", "public", "--yes")
