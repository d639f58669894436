"""Real agents with a shell tool, on smolagents' own OpenAI client."""

import json
import re
import subprocess
from pathlib import Path

from smolagents import CodeAgent, OpenAIModel, ToolCallingAgent, tool

from agentrewind_smolagents import rewindable
from tests.command import in_process
from tests.conformance.harnesses import Dialect
from tests.script import Call, text_of


def build(kind, url, workspace, tools=(), **options):
    @tool
    def shell(command: str) -> str:
        """Run a bash command.

        Args:
            command: The command.
        """
        done = subprocess.run(["bash", "-c", command], cwd=workspace, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"{done.stdout}{done.stderr}Exit code {done.returncode}.")
        return done.stdout or "(no output)"

    agent_class = {"code": CodeAgent, "tools": ToolCallingAgent}[kind]
    return agent_class([shell, *tools], client(url), verbosity_level=-1, **options)


def client(url):
    return OpenAIModel("scripted", api_base=url, api_key="none", retry=False, client_kwargs={"max_retries": 0})


def code(source):
    return {"role": "assistant", "content": f"<code>\n{source}\n</code>"}


class _Tools(Dialect):
    needs_usage = True
    slow_imports = "import openai.resources"

    def translate(self, reply):
        if callable(reply):
            return lambda request: self.translate(reply(request))
        return Call("final_answer", {"answer": reply}) if isinstance(reply, str) else reply

    def unmerged(self, request):
        """smolagents joins consecutive messages of one role into one text."""
        messages = []
        for message in request["messages"]:
            texts = re.split(r"\n(?=\[AgentRewind\] |New task:\n)", text_of(message))
            messages += [{"role": message["role"], "content": text.removeprefix("New task:\n")} for text in texts]
        return request | {"messages": messages}


class _Code(_Tools):
    raised = "RuntimeError: "

    def translate(self, reply):
        reply = super().translate(reply)
        if isinstance(reply, Call | list):
            return code("\n".join(map(_statement, reply if isinstance(reply, list) else [reply])))
        return reply

    def listed(self, command):
        return f"python_interpreter(print(shell({command!r})))"

    def wording(self, request):
        return dict(re.findall(r'def (\w+)\(.*\n +"""(.*)', text_of(request["messages"][0])))


def _statement(call):
    if call.tool == "shell":
        return f"print(shell({call.arguments['command']!r}))"
    return f"{call.tool}({', '.join(f'{name}={value!r}' for name, value in call.arguments.items())})"


def dialect(kind, state=None):
    return _Code() if kind == "code" else _Tools()


def conformance_turn(kind, url, workspace, state, config, text):
    """Each turn has a new agent, which resumes from the store alone."""
    started = Path(state, "started")
    resume = json.loads(in_process("runs", "--json"))[0]["name"] if started.exists() else None
    started.touch()
    agent = rewindable(build(kind, url, workspace), workspace, config, resume=resume)
    agent.run(text or "")
    return agent.rewind_status
