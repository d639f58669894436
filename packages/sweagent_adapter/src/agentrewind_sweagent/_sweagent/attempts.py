"""Gives each attempt of an agent a run of its own. A `RetryAgent` starts each in a fresh sandbox."""

from contextlib import closing
from typing import Any

from sweagent.agent.hooks.abstract import AbstractAgentHook

from agentrewind import RewindConfig, RewindError
from agentrewind_sweagent._sweagent.hook import RewindHook


def equip(agent: Any, config: RewindConfig | None, resume: str | None) -> Any:
    attempts, stock_run = _Attempts(config, resume), agent.run

    def run(env: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            with closing(attempts):
                return stock_run(env, *args, **kwargs)
        except RewindError:
            # `sweagent run` would leave its container running.
            env.close()
            raise

    agent.add_hook(attempts)
    agent.run = run
    return agent


class _Attempts(AbstractAgentHook):
    def __init__(self, config: RewindConfig | None, resume: str | None) -> None:
        self._config, self._resume = config, resume
        self._hook: RewindHook | None = None

    def on_init(self, *, agent: Any) -> None:
        self.close()
        self._hook = RewindHook(agent, self._config, self._resume)
        agent.add_hook(self._hook)

    def close(self) -> None:
        if self._hook:
            self._hook.close()
