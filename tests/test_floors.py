"""The lowest versions that the packages declare."""

import tomllib
from importlib.metadata import version
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

PROJECTS = {
    path.parent.name: tomllib.loads(path.read_text())["project"]
    for path in sorted(Path(__file__).parents[1].glob("packages/*/pyproject.toml"))
}
# What the lock file of LangChain's open-swe pins, of the packages that we need too. Its Daytona SDK brings obstore.
DEPLOYED = {
    "cryptography": "50.0.0",
    "httpx": "0.28.1",
    "langchain": "1.3.14",
    "langchain-anthropic": "1.5.4",
    "langchain-core": "1.5.2",
    "langchain-google-genai": "4.3.2",
    "langchain-openai": "1.4.1",
    "langgraph": "1.2.10",
    "obstore": "0.8.2",
    "packaging": "26.2",
    "pathspec": "1.1.1",
    "pydantic": "2.12.5",
    "pyyaml": "6.0.3",
    "requests": "2.33.1",
    "rich": "15.0.0",
    "typer": "0.25.1",
    "zstandard": "0.25.0",
}


def requirements(package):
    """With those of its extras."""
    extras = PROJECTS[package].get("optional-dependencies", {}).values()
    return [*PROJECTS[package]["dependencies"], *(line for extra in extras for line in extra)]


def floors(lines):
    """By name, with None for a requirement that has none."""
    return {
        each.name: next((Version(part.version) for part in each.specifier if part.operator in (">=", "==")), None)
        for each in map(Requirement, lines)
    }


@pytest.mark.parametrize("package", PROJECTS)
def test_every_dependency_has_a_floor(package):
    assert [name for name, floor in floors(requirements(package)).items() if floor is None] == []


@pytest.mark.lowest
@pytest.mark.parametrize("package", ["core", "bench"])
def test_the_floors_are_what_is_installed(package):
    declared = floors(PROJECTS[package]["dependencies"])
    assert {name: Version(version(name)) for name in declared} == declared


@pytest.mark.lowest
def test_langgraph_adapter_runs_on_its_floors_and_on_obstores():
    declared = floors(requirements("core") + requirements("langgraph_adapter"))
    wanted = {name: floor for name, floor in declared.items() if name.startswith(("lang", "obstore"))}
    assert {name: Version(version(name)) for name in wanted} == wanted


def test_the_langgraph_adapter_installs_beside_a_deployed_agents_lock_file():
    ours = [*map(Requirement, requirements("core") + requirements("langgraph_adapter"))]
    assert [str(each) for each in ours if each.name in DEPLOYED and DEPLOYED[each.name] not in each.specifier] == []
