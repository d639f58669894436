"""mini's agents, with a checkpoint before each query."""

import sys
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

from minisweagent.agents.default import AgentConfig, DefaultAgent
from minisweagent.agents.interactive import InteractiveAgent, InteractiveAgentConfig
from minisweagent.exceptions import Submitted
from minisweagent.utils.log import logger

from agentrewind_sweagent import _typed
from agentrewind_sweagent._exit import explained
from agentrewind_sweagent._mini.actions import Actions
from agentrewind_sweagent._mini.conversation import Conversation
from agentrewind_sweagent._mini.place import place_of
from agentrewind_sweagent._session import KEY, Entry, Session, Task
from agentrewind_sweagent._settings import read_section


class _Config(AgentConfig):
    rewind: Any = None
    resume: str | None = None


class _InteractiveConfig(InteractiveAgentConfig, _Config):
    pass


def _at_the_command_line() -> AbstractContextManager[None]:
    """A program that uses these classes gets the exception."""
    return explained() if Path(sys.argv[0]).name in ("mini", "mini-swe-agent") else nullcontext()


class RewindAgent(DefaultAgent):
    """`DefaultAgent` that can rewind. It also takes `rewind`, a config, and `resume`, the name of a run."""

    _session: Session | None = None

    def __init__(self, *args: Any, config_class: type = _Config, **kwargs: Any) -> None:
        super().__init__(*args, config_class=config_class, **kwargs)
        section = kwargs.get("rewind")
        with _at_the_command_line():
            self._settings = None if section is None else read_section(section)
        self._resume = kwargs.get("resume")
        self._has_begun = False
        self._conversation = Conversation(self)
        # As a variable, so that braces in a user's own wording stay text.
        self.config.system_template = self.config.system_template.rstrip() + "\n\n{{rewind_instructions}}"

    def run(self, task: str = "", **kwargs: Any) -> dict[str, Any]:
        with _at_the_command_line():
            return self._run(task, **kwargs)

    def _run(self, task: str, **kwargs: Any) -> dict[str, Any]:
        self._conversation = Conversation(self)
        ours = Task("mini-swe-agent", getattr(self, "instance_id", "") or "mini", task)
        place = place_of(self.env, self.config.output_path)
        self._session = session = Session(self._conversation, ours, place, self._settings, self._resume)
        try:
            logger.info("AgentRewind: this run is %s", session.name, extra={"markup": False})
            self._has_begun = False
            self._inherit(session.earlier)
            super().run(task, rewind_instructions=_typed.instructions(session.config), **kwargs)
            if not session.verdict:
                self._stop(session)
            return dict(self.messages[-1].get("extra", {}))
        finally:
            session.recovery.close()

    def query(self) -> Entry:
        session = self._live()
        if not self._has_begun:
            session.begin()
            self._has_begun = True
        session.verdict = None
        session.advance()
        # A resumed conversation may have begun without the tools.
        prompt = self.messages[0]
        if self._resume and isinstance(text := prompt.get("content"), str) and _typed.LIST not in text:
            prompt["content"] = f"{text.rstrip()}\n\n{_typed.instructions(session.config)}"
        return super().query()

    def execute_actions(self, message: Entry) -> list[Entry]:
        session, env, start = self._live(), self.env, len(self.messages)
        self.env = actions = Actions(env, session, message, self.messages[:-1])
        try:
            observations = super().execute_actions(message)
        finally:
            self.env = env
            actions.record(self.messages[start:])
        if actions.submitted and session.submit(actions.submitted.messages[0]["extra"]["submission"]):
            ending = actions.submitted.messages[0]
            ending["content"] = ending["extra"]["submission"] = session.state["submission"]
            if session.summary["status"] == "failed":
                ending["extra"]["exit_status"] = "ChecksFailed"
            self._finish(actions.submitted)
        return observations

    def serialize(self, *extra_dicts: Any) -> dict[str, Any]:
        ours = self._session and self._session.summary | {"abandoned": self._conversation.abandoned}
        return super().serialize({"info": {KEY: ours}}, *extra_dicts)

    def _finish(self, submitted: Submitted) -> None:
        raise submitted

    def _live(self) -> Session:
        assert self._session, "call run(), which opens the run and closes it"
        return self._session

    def _inherit(self, earlier: dict[str, Any]) -> None:
        if self._resume:
            self._conversation.inherited = earlier.get("messages", [])
        if earlier:
            spent = earlier["info"]["model_stats"]
            self.cost, self.n_calls = spent["instance_cost"], spent["api_calls"]
            self._conversation.abandoned = earlier["info"][KEY]["abandoned"]

    def _stop(self, session: Session) -> None:
        ending = self.messages.pop()
        try:
            if session.stop():
                ending["extra"]["submission"] = session.state.get("submission") or ""
        finally:
            self.messages.append(ending)
            self.save(self.config.output_path)


class InteractiveRewindAgent(RewindAgent, InteractiveAgent):
    """The same for `InteractiveAgent`, which the `mini` command uses."""

    def __init__(self, *args: Any, config_class: type = _InteractiveConfig, **kwargs: Any) -> None:
        super().__init__(*args, config_class=config_class, **kwargs)

    def _finish(self, submitted: Submitted) -> None:
        self._check_for_new_task_or_submit(submitted)
