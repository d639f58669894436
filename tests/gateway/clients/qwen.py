"""Qwen-Agent's FnCallAgent with a shell tool. It runs in the clients' environment: `qwen.py native|prompted TASK`."""

import json
import os
import subprocess
import sys

from qwen_agent.agents import FnCallAgent
from qwen_agent.tools.base import BaseTool


class Shell(BaseTool):
    name, description = "shell", "Run a command."
    parameters = {"type": "object", "properties": {"command": {"type": "string"}}, "required": ["command"]}  # noqa: RUF012

    def call(self, params, **_):
        done = subprocess.run(["bash", "-c", json.loads(params)["command"]], capture_output=True, text=True)
        return done.stdout + done.stderr


llm = {
    "model": "scripted",
    "model_type": "oai",
    "model_server": os.environ["OPENAI_BASE_URL"],
    "generate_cfg": {"use_raw_api": sys.argv[1] == "native"},
}
*_, last = FnCallAgent(function_list=[Shell()], llm=llm).run([{"role": "user", "content": sys.argv[2]}])
print(last[-1]["content"])
