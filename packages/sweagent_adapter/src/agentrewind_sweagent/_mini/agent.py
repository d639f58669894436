"""mini's agents, with a checkpoint before each query."""

import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from minisweagent.agents.default import AgentConfig, DefaultAgent
from minisweagent.agents.interactive import InteractiveAgent, InteractiveAgentConfig
from minisweagent.exceptions import Submitted, UserInterruption
from minisweagent.utils.log import logger

from agentrewind_sweagent._conversation import Entry
from agentrewind_sweagent._mini.actions import Actions
from agentrewind_sweagent._mini.conversation import Messages
from agentrewind_sweagent._mini.workspace import workspace_of
from agentrewind_sweagent._opening import KEY, Job
from agentrewind_sweagent._private_api import Wrapper, wrap_mini_prompts
from agentrewind_sweagent._settings import explained, read_section


class _Config(AgentConfig):
    rewind: Any = None
    resume: str | None = None


class _InteractiveConfig(InteractiveAgentConfig, _Config):
    pass


class RewindAgent(DefaultAgent):
    """`DefaultAgent` that can rewind. It also takes `rewind`, a config, and `resume`, the name of a run."""

    _conversation: Messages

    def __init__(self, *args: Any, config_class: type = _Config, **kwargs: Any) -> None:
        super().__init__(*args, config_class=config_class, **kwargs)
        self._section, self._resume = kwargs.get("rewind"), kwargs.get("resume")
        # As a variable, so that braces in a user's own wording stay text.
        self.config.system_template = self.config.system_template.rstrip() + "\n\n{{rewind_instructions}}"

    def run(self, task: str = "", **kwargs: Any) -> dict[str, Any]:
        is_command = Path(sys.argv[0]).name in ("mini", "mini-swe-agent")
        with explained() if is_command else nullcontext(), self._open(task).turn as turn:
            logger.info("AgentRewind: this run is %s", turn.name, extra={"markup": False})
            if earlier := self._conversation.earlier_trajectory:
                spent = earlier["info"]["model_stats"]
                self.cost, self.n_calls = spent["instance_cost"], spent["api_calls"]
            ending = super().run(task, rewind_instructions=self._conversation.instructions(), **kwargs)
            if not self._conversation.verdict:
                # mini has stopped the agent, with an `exit` message that must stay the last.
                with self._conversation.without_last(1):
                    if self._conversation.finish(by_model=False).at_best:
                        ending["submission"] = self._conversation.state.submission or ""
                self.save(self.config.output_path)
            return ending

    def query(self) -> Entry:
        conversation, turn = self._conversation, self._conversation.turn
        if not conversation.messages:
            conversation.begin()
        # A person may have given a new task after the end.
        conversation.verdict = None
        turn.before_model()
        if self._resume:
            # It may have begun with other tools.
            conversation.complete_prompt(str(self.messages[0].get("content")))
        with turn.waiting(just_saved=True):
            return super().query()

    def execute_actions(self, message: Entry) -> list[Entry]:
        conversation, env, start = self._conversation, self.env, len(self.messages)
        self.env = actions = Actions(env, conversation, message)
        try:
            observations = super().execute_actions(message)
        except UserInterruption:
            conversation.turn.person_answered(*(call.id for call in actions.calls))
            raise
        finally:
            self.env = env
            actions.record(self.messages[start:])
        if actions.submitted:
            conversation.state.submission = actions.submitted.messages[0]["extra"]["submission"]
        if (gave_up := conversation.turn.gave_up) or actions.submitted:
            self._finish(actions.submitted or Submitted({"role": "exit", "extra": {}}), gave_up)
        return observations

    def serialize(self, *extra_dicts: Any) -> dict[str, Any]:
        conversation = getattr(self, "_conversation", None)
        ours = conversation and {**conversation.summary, "abandoned": conversation.abandoned}
        return super().serialize({"info": {KEY: ours}}, *extra_dicts)

    def _open(self, task: str) -> Messages:
        env, label, path = self.env, getattr(self, "instance_id", "") or "mini", self.config.output_path
        job = Job(label, task, workspace_of(env), lambda line: env.execute({"command": line})["output"], path, path)
        self._conversation = Messages(self, job, read_section(self._section), self._resume)
        return self._conversation

    def _finish(self, submitted: Submitted, gave_up: bool) -> None:
        if (verdict := self._conversation.finish()).over:
            ending = submitted.messages[0]
            ending["content"] = ending["extra"]["submission"] = self._conversation.state.submission or ""
            if verdict.status == "failed":
                ending["extra"]["exit_status"] = "GaveUp" if gave_up else "ChecksFailed"
            self._end(submitted)

    def _end(self, submitted: Submitted) -> None:
        raise submitted


class InteractiveRewindAgent(RewindAgent, InteractiveAgent):
    """The same for `InteractiveAgent`, which the `mini` command uses."""

    def __init__(self, *args: Any, config_class: type = _InteractiveConfig, **kwargs: Any) -> None:
        super().__init__(*args, config_class=config_class, **kwargs)
        self._ask_for_a_new_task = wrap_mini_prompts(self, self._ask)

    def _ask(self, prompt: Wrapper, *args: Any, **kwargs: Any) -> Any:
        with self._conversation.turn.waiting():
            return prompt(*args, **kwargs)

    def _end(self, submitted: Submitted) -> None:
        self._ask_for_a_new_task(submitted)
