"""Policy is the same in every harness, so it is tested once, on the minimal one."""

import pytest

from tests.conformance.agent import playing


@pytest.fixture
def agent(workspace, tmp_path):
    with playing("minimal", workspace, tmp_path / "state") as agent:
        yield agent
