"""The README's first command, as this user and as one who has a single uid."""

import os
import subprocess
import uuid
from pathlib import Path

import pytest

from muster.errors import MusterError
from muster.sandbox import namespaces
from tests.sandbox.site import EXAMPLES, Site, require_sandbox

AS_ONE_PLAIN_USER = ["unshare", "--map-user=4321", "--map-group=4321"]


def processes():
    found = set()
    for process in Path("/proc").glob("[0-9]*"):
        try:
            found.add((process / "cmdline").read_bytes())
        except OSError:
            continue
    return found


def mounts_routes_and_links():
    tables = [Path(table).read_text() for table in ("/proc/self/mounts", "/proc/net/route")]
    return tables, sorted(Path("/sys/class/net").iterdir())


@pytest.mark.parametrize("prefix", [pytest.param([], marks=pytest.mark.slow), AS_ONE_PLAIN_USER])
def test_the_demo_gives_the_sum_and_leaves_nothing_behind(tmp_path, prefix):
    require_sandbox()
    # Every process of a sandbox descends from one that has its folder among its arguments.
    scratch = tmp_path / uuid.uuid4().hex
    scratch.mkdir()
    before = mounts_routes_and_links()
    command = [*prefix, EXAMPLES.parent / "scripts/demo"]
    demo = subprocess.run(
        command, env=os.environ | {"TMPDIR": str(scratch)}, capture_output=True, text=True, timeout=900
    )
    assert demo.returncode == 0, demo.stderr
    assert "rank 1 of 2 on cpu-dy-c6i-2" in demo.stdout
    assert "sum 500000500000" in demo.stdout
    assert not [line for line in processes() if scratch.name.encode() in line]
    assert mounts_routes_and_links() == before
    assert list(scratch.iterdir()) == []


def test_without_user_namespaces_it_says_what_to_do_and_other_commands_work(tmp_path):
    require_sandbox()
    site = Site(tmp_path)
    forbid = ["unshare", "--map-root-user", "sh", "-c", 'echo 0 >/proc/sys/user/max_user_namespaces && exec "$@"', "sh"]

    def muster(*arguments):
        return subprocess.run([*forbid, *site.command(*arguments)], env=site.env, capture_output=True, text=True)

    refused = muster("up", EXAMPLES / "hello.yaml")
    assert refused.returncode == 1
    assert "needs user namespaces" in refused.stderr
    assert "sysctl" in refused.stderr
    assert muster("build", EXAMPLES / "hello.yaml", "--out", tmp_path / "out").returncode == 0
    assert muster("status").returncode == 0


def test_on_macos_it_says_why(monkeypatch):
    monkeypatch.setattr("sys.platform", "darwin")
    with pytest.raises(MusterError, match="needs Linux") as refusal:
        namespaces.require_support()
    assert "virtual machine" in refusal.value.fix


def test_a_file_with_an_error_starts_no_sandbox(tmp_path):
    site = Site(tmp_path)
    file = site.write("bad.yaml", (EXAMPLES / "hello.yaml").read_text().replace("MaxCount", "MaxCont"))
    assert "MaxCount" in site.muster("up", file, status=1).stdout
    assert not site.folder.exists()
