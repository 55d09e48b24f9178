"""Public cluster files come up unedited, and run a job."""

import re
from collections import Counter

import msgspec
import pytest

from tests.conftest import SHARED
from tests.targets.corpus import passing, variables_for

pytestmark = pytest.mark.slow
PER_REPOSITORY = 6
MOST_STATIC_NODES = 6


def chosen():
    """From each repository the files with the most keys, and no two with the same keys."""
    by_keys = {}
    for row, checked in passing(SHARED) if SHARED.is_dir() else ():
        # Offline this is a warning, since the catalog may be stale. Any account, the sandbox too, makes it an error.
        if any(finding.rule == "type-not-offered" for finding in checked.findings):
            continue
        if sum(group.min_count for group in checked.blueprint.groups) <= MOST_STATIC_NODES:
            by_keys.setdefault(frozenset(re.findall(r'"(\w+)":', msgspec.json.encode(checked.cluster).decode())), row)
    taken = Counter()
    for keys in sorted(by_keys, key=len, reverse=True):
        taken[by_keys[keys]["repo"]] += 1
        if taken[by_keys[keys]["repo"]] <= PER_REPOSITORY:
            yield by_keys[keys]


def pytest_generate_tests(metafunc):
    # Choosing reads the whole corpus, which a run without the slow tests need not wait for.
    if "file" in metafunc.fixturenames:
        rows = [] if metafunc.config.option.markexpr == "not slow" else chosen()
        metafunc.parametrize("file", [row["file"].removeprefix("files/") for row in rows])


def test_there_are_20_from_5_repositories(shared):
    rows = list(chosen())
    assert len(rows) >= 20
    assert len({row["repo"] for row in rows}) >= 5


def test_it_comes_up_and_runs_a_job(site, shared, file):
    path = shared / "corpus/files" / file
    try:
        site.muster("up", path, "--name", "demo", *(f"--var={k}={v}" for k, v in variables_for(path).items()))
        assert re.fullmatch(r"\S+-(st|dy)-\S+", site.run("demo", "srun printenv SLURMD_NODENAME"))
        assert not [call for call in site.calls() if call["denied"]]
    finally:
        site.muster("down", "demo", status=None)
