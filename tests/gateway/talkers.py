"""A plain client for each format, on its provider's own SDK. It knows nothing of the gateway."""

import json
import subprocess
from functools import cache
from typing import NamedTuple

import anthropic
import openai

SHELL = {
    "name": "shell",
    "description": "Run a command.",
    "parameters": {"type": "object", "properties": {"command": {"type": "string"}}, "required": ["command"]},
}


@cache
def _sdk(kind):
    """Made once, as loading its certificates takes longer than a test."""
    return kind(base_url="http://127.0.0.1:1", api_key="dummy", max_retries=0, timeout=60)


class Asked(NamedTuple):
    id: str
    tool: str
    arguments: dict


class Talker:
    def __init__(self, url, streams, history=(), key="dummy"):
        self.streams, self.history, self.tools = streams, list(history), [SHELL]
        self.system = "You are an agent."
        self.options = {}
        self.text = self.usage = None
        """Of the last reply."""
        self._sdk = _sdk(self.SDK).with_options(base_url=url, api_key=key)

    def say(self, text):
        self.history.append({"role": "user", "content": text})

    def run(self, calls, directory):
        self.answer([(call.id, *_run(call, directory)) for call in calls])

    def work(self, text, directory, after_step=lambda: None):
        if text:
            self.say(text)
        after_step()
        while calls := self.ask():
            self.run(calls, directory)
            after_step()
        after_step()


class Chat(Talker):
    SDK = openai.OpenAI

    def ask(self):
        request = {"model": "scripted", "messages": [{"role": "system", "content": self.system}, *self.history]}
        request |= {"tools": [{"type": "function", "function": each} for each in self.tools]} if self.tools else {}
        if self.streams:
            with self._sdk.chat.completions.stream(**request, **self.options) as stream:
                reply = stream.get_final_completion()
        else:
            reply = self._sdk.chat.completions.create(**request, **self.options)
        message = reply.choices[0].message
        calls = [
            Asked(each.id, each.function.name, json.loads(each.function.arguments)) for each in message.tool_calls or ()
        ]
        written = [
            {"id": id, "type": "function", "function": {"name": tool, "arguments": json.dumps(arguments)}}
            for id, tool, arguments in calls
        ]
        self.history.append(
            {"role": "assistant", "content": message.content} | ({"tool_calls": written} if calls else {})
        )
        self.text, self.usage = message.content, reply.usage and reply.usage.prompt_tokens
        return calls

    def answer(self, results):
        self.history += [{"role": "tool", "tool_call_id": id, "content": text} for id, text, _ in results]


class Responses(Talker):
    SDK = openai.OpenAI

    def ask(self):
        request = {"model": "scripted", "instructions": self.system, "input": self.history, "store": False}
        request |= {"tools": [{"type": "function", "strict": False, **each} for each in self.tools]} | self.options
        if self.streams:
            with self._sdk.responses.stream(**request) as stream:
                reply = stream.get_final_response()
        else:
            reply = self._sdk.responses.create(**request)
        self.history += [each.model_dump(exclude_none=True, warnings=False) for each in reply.output]
        self.text, self.usage = reply.output_text, reply.usage and reply.usage.input_tokens
        calls = [each for each in reply.output if each.type == "function_call"]
        return [Asked(each.call_id, each.name, json.loads(each.arguments)) for each in calls]

    def answer(self, results):
        self.history += [{"type": "function_call_output", "call_id": id, "output": text} for id, text, _ in results]


class Anthropic(Talker):
    SDK = anthropic.Anthropic

    def ask(self):
        *earlier, last = self.history
        *first, block = (
            [{"type": "text", "text": last["content"]}] if isinstance(last["content"], str) else last["content"]
        )
        marked = last | {"content": [*first, block | {"cache_control": {"type": "ephemeral"}}]}
        tools = [
            {"name": it["name"], "description": it["description"], "input_schema": it["parameters"]}
            for it in self.tools
        ]
        request = {"model": "scripted", "max_tokens": 1000, "system": self.system, "messages": [*earlier, marked]}
        request |= ({"tools": tools} if tools else {}) | self.options
        if self.streams:
            with self._sdk.messages.stream(**request) as stream:
                reply = stream.get_final_message()
        else:
            reply = self._sdk.messages.create(**request)
        blocks = [each.model_dump(exclude_none=True, warnings=False) for each in reply.content]
        self.history.append({"role": "assistant", "content": blocks})
        self.text, usage = "".join(each.get("text", "") for each in blocks), reply.usage
        self.usage = (
            usage.input_tokens + (usage.cache_read_input_tokens or 0) + (usage.cache_creation_input_tokens or 0)
        )
        return [Asked(each["id"], each["name"], each["input"]) for each in blocks if each["type"] == "tool_use"]

    def answer(self, results):
        blocks = [
            {"type": "tool_result", "tool_use_id": id, "content": text, "is_error": failed}
            for id, text, failed in results
        ]
        self.history.append({"role": "user", "content": blocks})


TALKERS = {"chat": Chat, "responses": Responses, "anthropic": Anthropic}


def _run(call, directory):
    if call.tool != "shell":
        return "There is no such tool.", True
    done = subprocess.run(["bash", "-c", call.arguments["command"]], cwd=directory, capture_output=True, text=True)
    if done.returncode:
        return f"{done.stdout}{done.stderr}Exit code {done.returncode}.", True
    return done.stdout or "(no output)", False
