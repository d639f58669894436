"""`agentrewind run` in this process, on each provider's real client and the strict server."""

from contextlib import ExitStack

from agentrewind_langgraph._agent import commands
from tests.core.mirror.support import output_of
from tests.script import ScriptedModel

MODELS = {
    "chat": (None, "qwen3:8b"),
    "gemini-chat": (None, "gemini-3.7-flash"),
    "mistral": (None, "mistral-large-2411"),
    "responses": ("openai", "gpt-6-astra"),
    "anthropic": ("anthropic", "claude-opus-5-6"),
    "gemini": ("google_genai", "gemini-3.7-flash"),
    "deepseek": ("deepseek", "deepseek-v4-pro"),
    "ollama": ("ollama", "qwen3:8b"),
}
"""The --provider and --model for each wire format."""


class Job(ExitStack):
    def __init__(self, wire, workspace):
        super().__init__()
        self.workspace = workspace
        self.serve(wire)

    def serve(self, wire):
        """Starts a new server, which knows nothing of the last."""
        self.model = self.enter_context(ScriptedModel(wire=wire))
        self.model.metered = True
        provider, name = MODELS[wire]
        self.options = {"provider": provider, "model": name, "base_url": self.model.url}

    def start(self, *script, **options):
        return self._run(
            script, **{"task": "Fix it.", "workspace": self.workspace, "name": "job"} | self.options | options
        )

    def resume(self, *script, name="job", **options):
        return self._run(script, resume=name, **options)

    def told(self, request=-1):
        return self.model.conversations[request][-1].text

    def everything(self, request=-1):
        return "\n".join(each.text for each in self.model.conversations[request])

    def reasoning(self, request=-1):
        return [each.reasoning for each in self.model.conversations[request] if each.reasoning]

    def issued(self, *replies):
        return [self.model.issued[number] for number in replies if self.model.issued[number]]

    def assert_accepted(self):
        """The agent recovers from some refusals, which must not hide a fault. Mistral's order is learned from one."""
        refusals = [each for each in self.model.refusals if self.model.wire != "mistral" or "after role" not in each]
        assert (refusals, self.model.waived, self.model.script) == ([], [], [])

    def _run(self, script, **options):
        self.model.script += script
        return output_of(commands.run, **options)
