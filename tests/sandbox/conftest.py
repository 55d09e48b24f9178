import pytest

from tests.sandbox.site import opened


def pytest_itemcollected(item):
    item.add_marker(pytest.mark.sandbox)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """One sandbox for the tests of a file."""
    with opened(tmp_path_factory.mktemp("site")) as site:
        yield site
