"""mini-swe-agent with its own prompts and `RewindAgent`."""

import agentrewind_bench._harnesses._quiet  # noqa: F401

# isort: split
from minisweagent.config import get_config_from_spec
from minisweagent.environments.docker import DockerEnvironment
from minisweagent.environments.local import LocalEnvironment
from minisweagent.models.litellm_model import LitellmModel

from agentrewind_bench._assignment import COMMAND_SECONDS, MODEL, MODEL_SECONDS, Assignment
from agentrewind_sweagent.mini import RewindAgent


class _RunningContainer(DockerEnvironment):
    """Its `image` names a container that the episode starts and removes."""

    def _start_container(self) -> None:
        self.container_id = self.config.image

    def cleanup(self) -> None:
        pass


def work(assignment: Assignment) -> None:
    stock = get_config_from_spec("mini.yaml")
    place = stock["environment"] | {"cwd": assignment.directory, "timeout": COMMAND_SECONDS}
    environment = (
        _RunningContainer(image=assignment.container, **place) if assignment.container else LocalEnvironment(**place)
    )
    endpoint = {"api_base": assignment.model_url, "api_key": assignment.key, "timeout": MODEL_SECONDS, "max_retries": 0}
    model = stock["model"] | {"model_name": f"openai/{MODEL}", "model_kwargs": endpoint}
    agent = RewindAgent(
        LitellmModel(**model, cost_tracking="ignore_errors"),
        environment,
        **stock["agent"] | {"cost_limit": 0, "output_path": assignment.state / "trajectory.json"},
        rewind=assignment.config,
        resume=assignment.resume,
    )
    agent.run(assignment.prompt)
