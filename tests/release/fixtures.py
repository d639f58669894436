"""Any test module can import these. Give it GROUP as its `pytestmark`, so that only one worker builds them."""

import sys
from functools import cache

import pytest

from tests.release.installations import Installation, Release
from tests.release.scenes import OldData

__all__ = ["old", "old_data", "present", "release"]

GROUP = pytest.mark.xdist_group("release")


# pytest would make a session's fixture again for each module that imports it.
@cache
def _release(temporary):
    (home := temporary / "release-home").mkdir()
    return Release(temporary / "release", home)


@cache
def _old_data(temporary):
    return OldData(_release(temporary), temporary / "release-data")


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    """Runs the release: `release.agentrewind(..., store=)`, and `with release.holding(name, workspace, store)`."""
    return _release(tmp_path_factory.getbasetemp())


@pytest.fixture(scope="session")
def present(tmp_path_factory):
    """The present code, for the same user."""
    return Installation(sys.executable, _release(tmp_path_factory.getbasetemp()).home)


@pytest.fixture(scope="session")
def old_data(tmp_path_factory):
    """As the last test left it. Tests take `old`."""
    return _old_data(tmp_path_factory.getbasetemp())


@pytest.fixture
def old(old_data, store, monkeypatch):
    """A format 1 `store`, which is the default one for this test, a format 1 `mirror`, and the `scenes` in them."""
    old_data.reset()
    monkeypatch.setenv("AGENTREWIND_STORE", str(old_data.store))
    return old_data
