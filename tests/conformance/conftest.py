import pytest

from tests.conformance.agent import playing
from tests.conformance.harnesses import HARNESSES


def pytest_generate_tests(metafunc):
    variants = [pytest.param(name, marks=[pytest.mark.container] * (name == "mini-docker")) for name in HARNESSES]
    metafunc.parametrize("agent", variants, indirect=True)


@pytest.fixture
def agent(request, workspace, tmp_path):
    with playing(request.param, workspace, tmp_path / "state") as agent:
        yield agent
