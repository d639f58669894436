"""Anthropic's Messages, with a model that thinks by default and binds its thinking to the conversation."""

import json
import re
from itertools import groupby, pairwise
from typing import NamedTuple

from tests.scripted.cache import Block, BreakpointCache
from tests.scripted.wire import (
    Refusal,
    Wire,
    as_events,
    as_json,
    characters,
    digest,
    halves,
    is_sealed,
    said,
    said_in,
    seal,
    texts,
    thought,
    unique,
)
from tests.scripted.words import Call

_THINKING = ("thinking", "redacted_thinking")
_BINDING_BETA = "thinking-binding-controls-2026-08-01"
# anthropic.types.shared.ErrorType
_ERRORS = {
    400: "invalid_request_error",
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
    529: "overloaded_error",
}


class Placed(NamedTuple):
    """A block of a message."""

    role: str
    message: int
    index: int
    block: dict

    @property
    def kind(self):
        return self.block["type"]

    @property
    def where(self):
        return f"messages.{self.message}.content.{self.index}"


class Anthropic(Wire):
    base = ""
    path = "/v1/messages"
    # The wording is unsourced.
    bad_key = Refusal("invalid x-api-key", 401)

    def __init__(self):
        super().__init__()
        self.cache = BreakpointCache()

    def key(self, headers):
        return headers.get("x-api-key") or super().key(headers)

    def check(self, request):
        body = request.body
        # Unsourced, though anthropic.Anthropic always sends it.
        if "anthropic-version" not in request.headers:
            raise Refusal("anthropic-version: header is required")
        # anthropic.types.MessageCreateParams
        for name in ("model", "max_tokens", "messages"):
            if not body.get(name):
                raise Refusal(f"{name}: Field required")
        _check_content(body["messages"])
        _check_results(_turns(body))
        _check_thinking(request)
        # Quoted in litellm.integrations.anthropic_cache_control_hook. That the automatic one counts is unsourced.
        if (found := sum(block.breakpoint for block in self.prompt(body))) > 4:
            raise Refusal(f"A maximum of 4 blocks with cache_control may be provided. Found {found}.")
        self.waived += [f"{each.where} was dropped" for each in _follow_thinking(request).dropped]

    def conversation(self, body):
        conversation = said_in("system", body["system"]) if body.get("system") else []
        for role, turn in _turns(body):
            blocks = [each.block for each in turn]
            if role == "assistant":
                calls = [Call(block["name"], block["input"]) for block in blocks if block["type"] == "tool_use"]
                reasoning = [block.get(field) for block in blocks for field in ("thinking", "signature", "data")]
                conversation.append(said(role, "".join(texts(blocks)), calls, reasoning))
                continue
            for block in blocks:
                is_result = block["type"] == "tool_result"
                conversation += said_in("tool", block.get("content")) if is_result else said_in(role, [block])
        return conversation

    def prompt(self, body):
        parts = [("tools", tool) for tool in body.get("tools") or ()]
        parts += [("system", block) for block in _blocks(body.get("system"))]
        parts += [(each.role, each.block) for each in _placed(body)]
        blocks = [Block(digest(role, _plain(part)), _size(role, part), _is_marked(part)) for role, part in parts]
        # anthropic.types.MessageCreateParams.cache_control
        if body.get("cache_control"):
            blocks[-1] = blocks[-1]._replace(breakpoint=True)
        return blocks

    def overflow(self, request, tokens, limit):
        # As in wordings.py.
        return self.refuse(Refusal(f"prompt is too long: {tokens} tokens > {limit} maximum"))

    def write(self, request, draft):
        options, content, issued = request.body.get("thinking") or {}, [], []
        chain = _follow_thinking(request)
        if options.get("type") != "disabled" and draft.ending != "blocked":
            # The newest models send only the signature, unless they are asked for the text: QwenLM/qwen-code#8039
            display = options.get("display") or ("summarized" if options.get("type") == "enabled" else "omitted")
            text = thought() if display == "summarized" else ""
            signature = seal(f"{unique()}.{chain.prefix}.{chain.last}.", text)
            content.append({"type": "thinking", "thinking": text, "signature": signature})
            issued = [text, signature] if text else [signature]
        if draft.text:
            content.append({"type": "text", "text": draft.text})
        for index, (call, (_, written)) in enumerate(zip(draft.calls, draft.written(), strict=True)):
            # The input is an object, so a broken call has an empty one. Only a stream shows where it was cut.
            whole = index < len(draft.whole_calls)
            use = {"id": f"toolu_{unique(24)}", "name": call.tool, "input": call.arguments if whole else {}}
            content.append({"type": "tool_use", "written": "" if draft.ending == "malformed" else written} | use)
        # anthropic.types.StopReason
        early = {"cut": "max_tokens", "blocked": "refusal"}.get(draft.ending)
        stop = {"stop_reason": early or ("tool_use" if draft.calls else "end_turn"), "stop_sequence": None}
        head = {"id": f"msg_{unique(24)}", "type": "message", "role": "assistant", "model": request.body["model"]}
        if chain.dropped:
            head["input_transformations"] = [{"type": "thinking_dropped", "path": each.where} for each in chain.dropped]
        return head | {"content": content} | stop, issued

    def usage(self, tokens, written):
        # anthropic.types.Message.usage: the three kinds of input do not overlap.
        return {
            "input_tokens": tokens.input - tokens.cached - written,
            "cache_read_input_tokens": tokens.cached,
            "cache_creation_input_tokens": written,
            "output_tokens": tokens.output,
        }

    def send(self, request, message, usage):
        usage = usage or {"input_tokens": 0, "output_tokens": 0}
        written = [block.pop("written", "") for block in message["content"]]
        if not request.body.get("stream"):
            return as_json(message | {"usage": usage})
        begun = message | {"content": [], "stop_reason": None, "usage": usage | {"output_tokens": 1}}
        events = [{"type": "message_start", "message": begun}, {"type": "ping"}]
        for index, block in enumerate(message["content"]):
            empty, deltas = _streamed(block, written[index])
            events.append({"type": "content_block_start", "index": index, "content_block": block | empty})
            events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
            events.append({"type": "content_block_stop", "index": index})
        stop = {"stop_reason": message["stop_reason"], "stop_sequence": None}
        events += [{"type": "message_delta", "delta": stop, "usage": usage}, {"type": "message_stop"}]
        return as_events(events, named=True)

    def error(self, status, message, **fields):
        error = {"type": _ERRORS.get(status, "api_error"), "message": message}
        return {"type": "error", "error": error, "request_id": f"req_{unique(24)}"}


def _blocks(content):
    return [{"type": "text", "text": content}] if content and isinstance(content, str) else content or []


def _placed(body):
    return [
        Placed(message["role"], number, index, block)
        for number, message in enumerate(body["messages"])
        for index, block in enumerate(_blocks(message["content"]))
    ]


def _turns(body):
    """Consecutive messages of one role are one turn: anthropic.types.MessageCreateParams.messages"""
    return [(role, list(turn)) for role, turn in groupby(_placed(body), lambda each: each.role)]


def _plain(block):
    """Without the differences that neither the cache nor a signature sees."""
    plain = {name: value for name, value in block.items() if name != "cache_control" and value is not None}
    if block.get("type") == "tool_result":
        plain["content"] = list(map(_plain, _blocks(block.get("content"))))
    return plain


def _is_marked(block):
    inner = _blocks(block.get("content")) if block.get("type") == "tool_result" else []
    return any(each.get("cache_control") for each in [block, *inner])


def _size(role, block):
    if role == "tools":
        return len(json.dumps(_plain(block)))
    calls = [Call(block["name"], block["input"])] if block["type"] == "tool_use" else []
    return characters("".join(texts(block.get("content") if block["type"] == "tool_result" else [block])), calls)


def _check_content(messages):
    for number, message in enumerate(messages):
        role, blocks = message["role"], _blocks(message["content"])
        # anthropic.types.MessageParam. That a system message cannot come first is unsourced.
        if role not in ("user", "assistant", "system") or (role, number) == ("system", 0):
            raise Refusal(f'messages.{number}: Unexpected role "{role}".')
        # anthropics/claude-code#73821, and pydantic/pydantic-ai#6765
        if role == "system" and [each["role"] for each in messages[number + 1 : number + 2]] == ["user"]:
            raise Refusal(f"messages.{number}: role 'system' must precede an 'assistant' message or end the array")
        # Claude Code 2.1 sends one that only sets the effort.
        if role == "system" and not blocks and "output_config" in message:
            continue
        # glowingjade/obsidian-smart-composer#156
        if not blocks:
            raise Refusal(
                f"messages.{number}: all messages must have non-empty content except for the optional final "
                "assistant message"
            )
        # anthropics/claude-code#59812. litellm.llms.anthropic.common_utils has the same for white space.
        if not all(text.strip() for text in texts(blocks)):
            raise Refusal("messages: text content blocks must be non-empty")
        # tailcallhq/forgecode#2107
        if blocks[-1]["type"] in _THINKING:
            raise Refusal(f"messages.{number}: The final block in an assistant message cannot be `thinking`.")
    # From Claude 4.6 on: QwenLM/qwen-code#8039
    if messages[-1]["role"] == "assistant":
        raise Refusal(
            "This model does not support assistant message prefill. The conversation must end with a user message."
        )


def _check_results(turns):
    seen = set()
    for (_, before), (_, turn) in pairwise([(None, []), *turns]):
        calls = [each.block["id"] for each in before if each.kind == "tool_use"]
        for each in turn:
            # anthropics/claude-code#18947
            if each.kind == "tool_result" and each.block["tool_use_id"] not in calls:
                raise Refusal(
                    f"{each.where}: unexpected `tool_use_id` found in `tool_result` blocks: "
                    f"{each.block['tool_use_id']}. Each `tool_result` block must have a corresponding `tool_use` "
                    "block in the previous message."
                )
            # Both are noted in litellm.litellm_core_utils.prompt_templates.factory.
            if each.kind == "tool_use":
                if not re.fullmatch("[a-zA-Z0-9_-]+", each.block["id"]):
                    raise Refusal(f"{each.where}.tool_use.id: String should match pattern '^[a-zA-Z0-9_-]+$'")
                if each.block["id"] in seen:
                    raise Refusal(f"{each.where}: `tool_use` ids must be unique")
                seen.add(each.block["id"])
        # anthropics/claude-code#8612. That the results have to come before any text is unsourced.
        answered = [each.block.get("tool_use_id") for each in turn[: len(calls)]]
        if missing := [call for call in calls if call not in answered]:
            raise Refusal(
                f"messages.{before[-1].message}: `tool_use` ids were found without `tool_result` blocks immediately "
                f"after: {', '.join(missing)}. Each `tool_use` block must have a corresponding `tool_result` block in "
                "the next message."
            )


def _check_thinking(request):
    options = request.body.get("thinking") or {}
    # https://docs.rs/crate/vtcode-llm/0.188.1/source/src/providers/anthropic/thinking_binding.rs
    if "block_binding" in options and _BINDING_BETA not in request.headers.get("anthropic-beta", ""):
        raise Refusal("thinking.block_binding: Extra inputs are not permitted")
    for each in _placed(request.body):
        # anthropic.types.ThinkingBlockParam. This server gives no redacted blocks, so it knows of no valid one.
        if each.kind == "thinking" and (absent := {"thinking", "signature"} - each.block.keys()):
            raise Refusal(f"{each.where}.thinking.{min(absent)}: Field required")
        if each.kind in _THINKING and not is_sealed(each.block.get("signature", ""), each.block.get("thinking")):
            raise Refusal(f"{each.where}: Invalid `signature` in `thinking` block")
    # Only with a fixed budget does a tool loop have to open with its thinking: n8n-io/n8n#22550 and
    # https://velog.io/@jungseonw00/claude-thinking-signature-tool-use
    opening = None
    for role, turn in _turns(request.body):
        if role == "assistant":
            opening = opening or turn[0]
        elif role == "user" and turn[0].kind != "tool_result":
            opening = None
    if options.get("type") == "enabled" and opening and opening.kind not in _THINKING:
        raise Refusal(
            f"{opening.where}.type: Expected `thinking` or `redacted_thinking`, but found `{opening.kind}`. When "
            "`thinking` is enabled, a final `assistant` message must start with a thinking block."
        )


class Chain(NamedTuple):
    """What the next thinking block is bound to, and the blocks that were dropped on the way there."""

    prefix: str
    last: str
    dropped: list


def _follow_thinking(request):
    """A thinking block is bound to the system prompt, the set of tools and the other blocks before it.

    It also names the thinking block before it, so blocks may go from the start but not from the middle.
    https://platform.claude.com/docs/build-with-claude/preserved-thinking/prefix-checks
    https://platform.claude.com/docs/zh-CN/build-with-claude/preserved-thinking, and anomalyco/opencode#48637
    """
    body = request.body
    drop = ((body.get("thinking") or {}).get("block_binding") or {}).get("prefix_mismatch_behavior") == "drop_block"
    tools = sorted(digest(_plain(tool)) for tool in body.get("tools") or ())
    prefix, last, dropped = digest(tools, list(map(_plain, _blocks(body.get("system"))))), "", []
    for each in _placed(body):
        if each.kind != "thinking":
            prefix = digest(prefix, each.role, _plain(each.block))
            continue
        name, its_prefix, its_last, _ = each.block["signature"].split(".")
        if its_prefix == prefix and last in ("", its_last):
            last = name
        elif drop:
            dropped.append(each)
        else:
            raise Refusal(
                f"{each.where}: Invalid `signature` in `thinking` block. The block is bound to a different "
                "conversation. Remove the block, or set `thinking.block_binding.prefix_mismatch_behavior` to "
                '"drop_block".'
            )
    return Chain(prefix, last, dropped)


def _streamed(block, written):
    """What a block lacks when it starts, and the deltas that fill it."""
    if block["type"] == "text":
        return {"text": ""}, [{"type": "text_delta", "text": half} for half in halves(block["text"])]
    if block["type"] == "tool_use":
        return {"input": {}}, [{"type": "input_json_delta", "partial_json": part} for part in ["", *halves(written)]]
    deltas = [{"type": "thinking_delta", "thinking": half} for half in halves(block["thinking"])]
    return {"thinking": "", "signature": ""}, [*deltas, {"type": "signature_delta", "signature": block["signature"]}]
