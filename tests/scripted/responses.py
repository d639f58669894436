"""OpenAI's Responses, with a model that reasons."""

import re
from itertools import pairwise

from tests.scripted.chat import OpenAI
from tests.scripted.strict import check_function, with_nulls
from tests.scripted.wire import (
    Refusal,
    as_events,
    as_json,
    halves,
    is_sealed,
    parsed_call,
    said,
    said_in,
    seal,
    texts,
    unique,
)

# The ids of a reply's items share a stem, which says whether they were stored and whether the model reasoned.
# So another server knows about them what the real service would.
_ID = re.compile(r"(?:rs|fc|msg)_(?P<stem>(?P<stored>[sn])(?P<reasoned>[rn])[0-9a-f]{12})\d*")
_CALLS = ("function_call", "custom_tool_call")
_RESULTS = ("function_call_output", "custom_tool_call_output")


class Responses(OpenAI):
    path = "/responses"

    def __init__(self):
        super().__init__()
        self._stored = {}

    def check(self, request):
        body = request.body
        for name in ("model", "input"):
            if name not in body:
                raise _missing(name)
        # Unsourced. Only the server that gave a response has it.
        if (previous := body.get("previous_response_id")) and previous not in self._stored:
            message = f"Previous response with id '{previous}' not found."
            raise Refusal(message, param="previous_response_id", code="previous_response_not_found")
        for index, function in enumerate(_functions(body)):
            check_function(function, f"tools[{index}]")
        items = self._items(body)
        for index, item in enumerate(items):
            if item["type"] == "message":
                _check_message(item, f"input[{index}]")
            elif item["type"] == "reasoning":
                _check_reasoning(item, f"input[{index}]", body.get("store") is not False)
        _check_neighbours(items)
        _check_results(items)

    def _items(self, body):
        given = [{"role": "user", "content": body["input"]}] if isinstance(body["input"], str) else body["input"]
        return self._stored.get(body.get("previous_response_id"), []) + [{"type": "message"} | item for item in given]

    def conversation(self, body):
        conversation = said_in("system", body["instructions"]) if body.get("instructions") else []
        for item in self._items(body):
            if item["type"] in _RESULTS:
                conversation += said_in("tool", item["output"])
            elif not _is_models(item):
                conversation += said_in(item["role"], item["content"]) if item["type"] == "message" else []
            else:
                # Several items in a row are one turn.
                turn = conversation.pop() if conversation and conversation[-1].role == "assistant" else said("", "")
                text = "".join(texts(item["content"])) if item["type"] == "message" else ""
                given = item.get("arguments") or item.get("input")
                calls = [parsed_call(item["name"], given)] if item["type"] in _CALLS else []
                reasoning = [*turn.reasoning, item.get("encrypted_content")]
                conversation.append(said("assistant", turn.text + text, turn.calls + calls, reasoning))
        return conversation

    def overflow(self, request, tokens, limit):
        message = "Your input exceeds the context window of this model. Please adjust your input and try again."
        fields = {"param": "input", "code": "context_length_exceeded"}
        if not request.body.get("stream"):
            return self.refuse(Refusal(message, **fields))
        # A stream has sent its 200 by then: the-open-agent/openagent#2344, james-6-23/codex2api#310
        response = _response(request.body, [], "in_progress")
        failed = response | {"status": "failed", "error": {"code": fields["code"], "message": message}}
        return _as_stream(
            [("created", {"response": response})],
            {"type": "error"} | self.error(400, message, **fields),
            {"type": "response.failed", "response": failed},
        )

    def constrain(self, body, draft):
        # A tool is strict unless it says otherwise. OpenAI's function calling guide, as changed on 2026-04-01:
        # https://spybara.com/openai/api/history/docs/en/2026-03-31-1624..2026-04-01-0553/
        return with_nulls(draft, [function for function in _functions(body) if function.get("strict") is not False])

    def write(self, request, draft):
        body = request.body
        stored, reasons = body.get("store") is not False, (body.get("reasoning") or {}).get("effort") != "none"
        stem = ("s" if stored else "n") + ("r" if reasons else "n") + unique()
        # It is given without being asked for: openai.types.responses.ResponseReasoningItem.encrypted_content
        issued = [seal(f"gAAAAA{stem}")] if reasons else []
        output = [{"type": "reasoning", "id": f"rs_{stem}", "summary": [], "encrypted_content": it} for it in issued]
        for index, (tool, text) in enumerate(draft.written()):
            (space, _, name), given = tool.rpartition("."), draft.calls[index].arguments
            kind = {"type": "custom_tool_call", "input": given} if isinstance(given, str) else {}
            call = {"id": f"fc_{stem}{index}", "status": "completed", "call_id": f"call_{unique()}", "name": name}
            call |= {"namespace": space} if space else {}
            output.append((kind or {"type": "function_call", "arguments": text}) | call)
        if not draft.calls:
            content = [{"type": "output_text", "text": draft.text, "annotations": []}]
            message = {"role": "assistant", "content": content}
            output.append({"type": "message", "id": f"msg_{stem}", "status": "completed"} | message)
        response = _response(body, output, "completed")
        # openai.types.responses.response.IncompleteDetails
        if reason := {"cut": "max_output_tokens", "blocked": "content_filter"}.get(draft.ending):
            output[-1]["status"] = "incomplete"
            response |= {"status": "incomplete", "incomplete_details": {"reason": reason}}
        if stored:
            self._stored[response["id"]] = self._items(body) + output
        return response, issued

    def usage(self, tokens, written):
        return {
            "input_tokens": tokens.input,
            "input_tokens_details": {"cached_tokens": tokens.cached, "cache_write_tokens": written},
            "output_tokens": tokens.output,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": tokens.input + tokens.output,
        }

    def send(self, request, response, usage):
        whole = response | {"usage": usage}
        if not request.body.get("stream"):
            return as_json(whole)
        begun = {"response": response | {"status": "in_progress", "output": [], "incomplete_details": None}}
        events = [event for index, item in enumerate(response["output"]) for event in _item_events(index, item)]
        return _as_stream([("created", begun), ("in_progress", begun), *events, (whole["status"], {"response": whole})])


def _functions(body):
    return [tool for tool in body.get("tools") or () if tool["type"] == "function"]


def _is_models(item):
    return item["type"] in ("reasoning", *_CALLS) or item.get("role") == "assistant"


def _missing(name):
    return Refusal(f"Missing required parameter: '{name}'.", param=name, code="missing_required_parameter")


def _check_message(item, where):
    # openai.types.responses.EasyInputMessageParam, and ResponseOutputMessageParam for the assistant's parts
    if item["role"] not in ("assistant", "system", "developer", "user"):
        raise Refusal(f"Invalid value: '{item['role']}'.", param=where, code="invalid_value")
    kinds = ("output_text", "refusal") if item["role"] == "assistant" else ("input_text", "input_image", "input_file")
    for part in () if isinstance(item["content"], str) else item["content"]:
        if part["type"] not in kinds:
            message = f"Invalid value: '{part['type']}'. Supported values are: {str(kinds)[1:-1]}."
            raise Refusal(message, param=f"{where}.content", code="invalid_value")


def _check_reasoning(item, where, storing):
    # openai.types.responses.ResponseReasoningItemParam
    if "summary" not in item:
        raise _missing(f"{where}.summary")
    if encrypted := item.get("encrypted_content"):
        # Wei-Shaw/sub2api#3138
        if not is_sealed(encrypted):
            message = f"The encrypted content for item {item.get('id')} could not be verified."
            raise Refusal(message, code="invalid_encrypted_content")
    # openai/openai-agents-python#919
    elif not (storing and (found := _ID.fullmatch(item["id"])) and found["stored"] == "s"):
        why = "" if storing else " Items are not persisted when `store` is set to false."
        raise Refusal(f"Item with id '{item['id']}' not found.{why}", 404, param="input")


def _check_neighbours(items):
    given = set()
    for item, following in pairwise([*items, {"type": None}]):
        given.add(item.get("id"))
        opening = f"Item '{item.get('id')}' of type '{item['type']}' was provided without its required"
        # openai/openai-agents-python#1611
        if item["type"] == "reasoning" and not _is_models(following):
            raise Refusal(f"{opening} following item.", param="input")
        # VRSEN/agency-swarm#367 and laravel/ai#1052, for a call. That a message is held to the same is unsourced.
        found = _ID.fullmatch(item.get("id") or "")
        if found and found["reasoned"] == "r" and f"rs_{found['stem']}" not in given:
            raise Refusal(f"{opening} 'reasoning' item: 'rs_{found['stem']}'.", param="input")


def _check_results(items):
    """continuedev/continue#10092 and lace-ai/gai#49"""
    called, answered = [], []
    for item in items:
        if item["type"] in _CALLS:
            called.append(item["call_id"])
        elif item["type"] in _RESULTS:
            if item["call_id"] not in called:
                message = f"No tool call found for function call output with call_id {item['call_id']}."
                raise Refusal(message, param="input")
            answered.append(item["call_id"])
    for call in called:
        if call not in answered:
            raise Refusal(f"No tool output found for function call {call}.", param="input")


def _response(body, output, status):
    return {
        "id": f"resp_{unique(32)}",
        "object": "response",
        "created_at": 0,
        "model": body["model"],
        "status": status,
        "error": None,
        "incomplete_details": None,
        "output": output,
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": body.get("tools") or [],
        "text": {"format": {"type": "text"}},
    }


def _item_events(index, item):
    at = {"output_index": index, "item_id": item["id"]}
    # The encrypted content is only sure to be there once the item is done.
    empty = {"reasoning": {"encrypted_content": None}, "function_call": {"arguments": ""}, "message": {"content": []}}
    yield "output_item.added", {"output_index": index, "item": item | empty.get(item["type"], {"input": ""})}
    if item["type"] == "function_call":
        for half in halves(item["arguments"]):
            yield "function_call_arguments.delta", at | {"delta": half}
        yield "function_call_arguments.done", at | {"name": item["name"], "arguments": item["arguments"]}
    elif item["type"] == "message":
        (part,), at = item["content"], at | {"content_index": 0}
        yield "content_part.added", at | {"part": part | {"text": ""}}
        for half in halves(part["text"]):
            yield "output_text.delta", at | {"delta": half, "logprobs": []}
        yield "output_text.done", at | {"text": part["text"], "logprobs": []}
        yield "content_part.done", at | {"part": part}
    yield "output_item.done", {"output_index": index, "item": item}


def _as_stream(named, *more):
    events = [*({"type": f"response.{name}"} | fields for name, fields in named), *more]
    return as_events([event | {"sequence_number": number} for number, event in enumerate(events)], named=True)
