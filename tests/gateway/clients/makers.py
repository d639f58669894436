"""How Codex and Claude Code are started, and what their tools are called."""

import json

from tests.gateway.clients.scene import KEY, installed
from tests.script import Call


class Claude:
    wire = "anthropic"
    variables = (("ANTHROPIC_API_KEY", KEY), ("DISABLE_AUTOUPDATER", "1"))

    def __init__(self):
        self.program = installed("agents/lib/*/site-packages/claude_agent_sdk/_bundled/claude")

    def start(self, text, *more):
        return [self.program, "-p", text, "--permission-mode", "acceptEdits", "--allowedTools", "Bash,Agent", *more]

    def resume(self, text):
        return self.start(text, "--continue")

    def read_only(self, text):
        return [self.program, "-p", text, "--continue", "--permission-mode", "plan"]

    def compacting(self, scene, text):
        scene.variables["CLAUDE_CODE_AUTO_COMPACT_WINDOW"] = "100000"
        return self.start(text)

    def interactive(self, scene):
        trusted = {str(scene.workspace): {"hasTrustDialogAccepted": True}}
        state = {
            "hasCompletedOnboarding": True,
            "customApiKeyResponses": {"approved": [KEY[-20:]]},
            "projects": trusted,
        }
        (scene.home / ".claude.json").write_text(json.dumps(state))
        return [self.program, "--permission-mode", "default"]

    ready, question = r"\? for shortcuts", "Do you want to"

    def sh(self, command, **more):
        return Call("Bash", {"command": command, **more})

    needing_approval = sh

    def delegate(self, task):
        given = {"description": "Help", "prompt": task, "subagent_type": "general-purpose", "run_in_background": False}
        return [Call("Agent", given)]


class Codex:
    """With its default model, which gets its tools inside the conversation and runs commands from JavaScript."""

    wire = "responses"
    variables = (("OPENAI_API_KEY", KEY),)
    model = ()
    # Its sandbox can leave a `.git` in each directory that it may write to, and in /tmp other tests would find that.
    limit = ("-c", "sandbox_workspace_write.exclude_slash_tmp=true")

    def __init__(self):
        self.program = installed("agents/lib/*/site-packages/codex_cli_bin/bin/codex")

    def start(self, text, *more, sandbox="workspace-write"):
        return [self.program, *self.model, *self.limit, "exec", "--sandbox", sandbox, *more, text]

    def resume(self, text):
        return self.start(text, "resume", "--last")

    def read_only(self, text):
        return self.start(text, "resume", "--last", sandbox="read-only")

    def compacting(self, scene, text):
        return self.start(text, "-c", "model_auto_compact_token_limit=100000")

    def interactive(self, scene):
        (scene.home / ".codex").mkdir()
        (scene.home / ".codex/config.toml").write_text(f'[projects."{scene.workspace}"]\ntrust_level = "trusted"\n')
        return [
            self.program,
            *self.model,
            *self.limit,
            "--sandbox",
            "workspace-write",
            "--ask-for-approval",
            "on-request",
        ]

    ready, question = r"for shortcuts", "Would you like to"

    def sh(self, command, **more):
        return Call("exec", f"text(await tools.exec_command({json.dumps({'cmd': command, **more})}))")

    def needing_approval(self, command):
        return self.sh(command, sandbox_permissions="require_escalated", justification="May I?")

    def delegate(self, task):
        spawn = Call("collaboration.spawn_agent", {"task_name": "helper", "message": task})
        return [spawn, Call("collaboration.wait_agent", {})]


class CodexWithFunctions(Codex):
    """With a model that it does not know."""

    model = ("--model", "scripted")

    def sh(self, command, **more):
        return Call("exec_command", {"cmd": command, **more})

    def delegate(self, task):
        def wait(request):
            return Call(
                "multi_agent_v1.wait_agent", {"targets": [json.loads(request["input"][-1]["output"])["agent_id"]]}
            )

        return [Call("multi_agent_v1.spawn_agent", {"message": task}), wait]
