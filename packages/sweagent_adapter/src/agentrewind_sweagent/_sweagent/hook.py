"""Drives one attempt of a SWE-agent: a checkpoint after its set-up and after each step."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sweagent.agent.hooks.abstract import AbstractAgentHook

from agentrewind import RewindConfig, RewindError
from agentrewind.adapter import Message
from agentrewind_sweagent import _rex, _typed
from agentrewind_sweagent._session import KEY, Entry, Place, Session, Task, new_id
from agentrewind_sweagent._sweagent.actions import Actions
from agentrewind_sweagent._sweagent.conversation import Conversation, text_of

_TOOL_STATE = ("/root/.swe-agent-env", "/root/state.json", "/root/model.patch")


class RewindHook(AbstractAgentHook):
    _actions: Actions

    def __init__(self, agent: Any, config: RewindConfig | None, resume: str | None) -> None:
        self._agent, self._config, self._resume = agent, config, resume
        self._conversation = Conversation(agent)
        self._session: Session | None = None
        self._is_half_restored = False
        # SWE-agent never calls `on_setup_done`, and has no hook before it submits by itself.
        self._stock_setup, self._stock_autosubmit = agent.setup, agent.attempt_autosubmission_after_error
        agent.setup, agent.attempt_autosubmission_after_error = self._setup, self._autosubmit

    def on_model_query(self, *, messages: list[Entry], agent: str) -> None:
        """A history processor may have removed the lessons."""
        if self._session:
            shown = [Message("", "note", text_of(entry)) for entry in messages if entry.get("message_type") == "user"]
            if reminder := self._session.recovery.reminder(shown):
                messages.append(self._conversation.new_entry(reminder))

    def on_step_done(self, *, step: Any, info: dict[str, Any]) -> None:
        assert self._session
        self._record(self._session, step)
        with self._stopping_if_half_restored(self._session, step):
            if step.done:
                self._end(self._session, step)
            if not step.done:
                self._actions.next_step()
                self._session.advance()
        if step.done:
            # Now, because a RetryAgent's reviewer comes next, and then the end of the sandbox.
            self.close()

    def close(self) -> None:
        session, self._session = self._session, None
        if session:
            session.recovery.close()

    def _setup(self, env: Any, problem_statement: Any, output_dir: Path) -> None:
        self._stock_setup(env=env, problem_statement=problem_statement, output_dir=output_dir)
        agent = self._agent
        tool_state = agent.tools.get_state(env)
        shell = _rex.RexShell(env.deployment.runtime)
        workdir = f"/{env.repo.repo_name}" if env.repo else shell.output("pwd").strip().splitlines()[-1]
        workspace = _rex.workspace(env.deployment, workdir, _TOOL_STATE)
        place = Place(workspace, shell.output, agent.traj_path, output_dir)
        task = Task("SWE-agent", problem_statement.id, problem_statement.get_problem_statement())
        session = Session(self._conversation, task, place, self._config, self._resume)
        self._session = self._conversation.session = session
        agent.logger.info("AgentRewind: this run is %s", session.name)
        session.state["tools"], agent.info[KEY] = tool_state, session.summary
        if session.earlier:
            agent.trajectory[:] = session.earlier["trajectory"]
            agent.model.stats = type(agent.model.stats)(**session.earlier["info"].get("model_stats", {}))
        prompt = agent.history[0]
        if not agent.tools.config.use_function_calling and not any(_typed.LIST in text_of(e) for e in agent.history):
            prompt["content"] = f"{prompt['content']}\n\n{_typed.instructions(session.config)}".lstrip()
        self._actions = Actions(agent, env.deployment.runtime, session, shell)
        session.begin()
        session.recovery.adopt_shell(shell)
        session.advance()

    def _record(self, session: Session, step: Any) -> None:
        if self._actions.last:
            (call, outcome), (said, observed) = self._actions.last, self._agent.history[-2:]
            # To the run, a submission is the agent's reply, and no action that it could be stuck on.
            text = step.thought.strip() or ("Submitted." if step.done else "")
            session.record(said, Message(new_id(), "assistant", text, [] if step.done else [call]))
            session.record(observed, Message(new_id(), "note", "Submitted.") if step.done else outcome)
        self._conversation.claim_steps()

    def _end(self, session: Session, step: Any) -> None:
        status, submission = step.exit_status, step.submission
        if status == "submitted":
            if not session.submit(submission):
                step.done, status, submission = False, None, None
            else:
                submission = session.state["submission"]
                status = "submitted (exit_checks_failed)" if session.summary["status"] == "failed" else status
        elif session.stop(self._to_resume_from()):
            submission = session.state.get("submission")
            status = f"submitted ({status})" if submission and not status.startswith("submitted") else status
        if step.done and submission != step.submission:
            self._agent.info.update(self._agent._get_edited_files_with_context(patch=submission or ""))
        self._report(session, step, status, submission)

    def _to_resume_from(self) -> list[Entry]:
        """After an error, SWE-agent adds two messages that the model never wrote, and drops the action that ran."""
        history: list[Entry] = self._agent.history
        if self._actions.last:
            return history
        notes = (
            f"[AgentRewind] The run stopped after this, and what it did stands: {each}" for each in self._actions.ran
        )
        return [*history[:-2], *map(self._conversation.new_entry, notes)]

    def _report(self, session: Session, step: Any, status: str | None, submission: str | None) -> None:
        step.exit_status, step.submission = status, submission
        self._agent.info.update({"exit_status": status, "submission": submission, KEY: session.summary})

    @contextmanager
    def _stopping_if_half_restored(self, session: Session, step: Any) -> Iterator[None]:
        """The run tolerates every other failure."""
        try:
            yield
        except RewindError:
            self._is_half_restored = True
            self._report(session, step, "exit_rewind_unfinished", None)
            self._agent.save_trajectory()
            self.close()
            raise

    def _autosubmit(self, step: Any) -> Any:
        if self._is_half_restored:
            return step.model_copy(update={"done": True, "submission": None})
        if self._session:
            # It stages every file.
            self._session.recovery.acting()
        return self._stock_autosubmit(step)
